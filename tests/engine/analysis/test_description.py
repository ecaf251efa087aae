import json
import os

import gguf
import pytest

from support.files import cut
from support.hub_server import serve
from support.jobs import command, failure_of, result_of
from support.llamas import meta_weights, write_gguf
from support.text_models import SPECIAL, TEMPLATE, edit_json, summary, word_tokenizer
from weighbridge.engine.api.requests import DescribeModel

CHAT = [
    {"role": "user", "content": "What does a litre of water weigh"},
    {"role": "assistant", "content": "About one kilogram"},
    {"role": "user", "content": "And a litre of oil"},
]


def described(path):
    return result_of(DescribeModel(str(path)))


def values_in(config):
    return {".".join(field.path): field.value for field in config.fields}


def gguf_with_tokens(path, tokens, template=None, eos_id=2):
    def describe(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list([*tokens, *(f"word{number}" for number in range(len(tokens), 288))])
        writer.add_token_types([gguf.TokenType.CONTROL] * len(tokens) + [gguf.TokenType.NORMAL] * (288 - len(tokens)))
        writer.add_unk_token_id(3)
        writer.add_eos_token_id(eos_id)
        if template:
            writer.add_chat_template(template)

    return write_gguf(path, meta_weights(), describe=describe)[0]


def test_a_config_is_listed_in_its_own_order_even_without_weights(folder):
    (folder / "model.safetensors").unlink()
    (folder / "config.json").write_text('{"z": {"b": [1, 2], "a": [{"on": true}]}, "y": "é", "x": null}')
    config, generation = described(folder).configs
    assert list(values_in(config).items()) == [
        ("z", "2 fields"),
        ("z.b", "[1, 2]"),
        ("z.a", "1 item"),
        ("z.a.0", "1 field"),
        ("z.a.0.on", "true"),
        ("y", '"é"'),
        ("x", "null"),
    ]
    assert values_in(generation).keys() == json.loads((folder / "generation_config.json").read_text()).keys()


def test_a_huge_model_keeps_its_outer_fields_and_the_tokens_in_use(folder):
    edit_json(folder / "config.json", id2label={str(number): "x" * 400 for number in range(5000)}, last=1)
    tokenizer = word_tokenizer()
    tokenizer.add_tokens([f"<unused{number}>" for number in range(1500)], special_tokens=True)
    tokenizer.add_special_tokens({"pad_token": "<last>"})
    tokenizer.save_pretrained(folder)
    description = described(folder)
    config, listed = description.configs[0], description.tokenizer.special_tokens
    assert (values_in(config)["last"], config.is_complete, len(config.fields)) == ("1", False, 1000)
    assert max(len(field.value) for field in config.fields) < 400
    assert (listed[-1].id, listed[-1].roles, len(listed)) == (tokenizer.pad_token_id, ("pad_token",), 1000)
    assert len(listed) + description.tokenizer.omitted_count == len(tokenizer.get_added_vocab())


def test_the_token_that_ends_a_turn_is_told_from_those_that_stop_generation(folder):
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    edit_json(folder / "generation_config.json", eos_token_id=[2, 20])
    tokens = described(folder).tokenizer.special_tokens
    assert [token.text for token in tokens if token.stops] == ["</s>", "word20"]
    assert [token.text for token in tokens if token.ends_turn] == ["<|done|>"]


def test_damaged_files_are_named_once_and_the_rest_is_still_shown(folder):
    (folder / "chat_template.jinja").write_text("{{ messages | }}")
    for name in ("tokenizer.json", "generation_config.json", "config.json"):
        cut(folder / name, 20)
    description = described(folder)
    assert sorted(file for _, _, file in summary(description.findings)) == [
        "chat_template.jinja",
        "config.json",
        "generation_config.json",
        "tokenizer.json",
    ]
    template = description.chat_template
    assert (description.tokenizer, template.source, template.prompt) == (None, "{{ messages | }}", "")


def test_a_gguf_file_gives_its_metadata_its_tokens_and_the_chat_that_transformers_renders(tmp_path):
    template = "{{ bos_token }}" + TEMPLATE
    description = described(path := gguf_with_tokens(tmp_path / "m.gguf", SPECIAL, template, eos_id=5))
    values = values_in(description.configs[0])
    assert list(values) == [key for key in gguf.GGUFReader(path).fields if not key.startswith("GGUF.")]
    assert values["llama.attention.layer_norm_rms_epsilon"] == "1e-06"
    assert values["tokenizer.ggml.tokens"] == "288 items"
    tokens = description.tokenizer.special_tokens
    assert [(token.id, token.text) for token in tokens] == list(enumerate(SPECIAL))
    assert (tokens[3].roles, tokens[5].roles, tokens[5].stops) == (("unk_token",), ("eos_token",), True)
    assert description.chat_template.prompt == word_tokenizer(template).apply_chat_template(CHAT, tokenize=False)


@pytest.mark.parametrize(
    ("added", "stop_ids"),
    [(["<|im_start|>", "<|im_end|>", "<|end|>"], [2, 5, 6]), (["<|end|>", "<|return|>", "<|call|>"], [2, 5, 6])],
)
def test_a_gguf_model_stops_at_the_names_that_llama_cpp_knows(tmp_path, added, stop_ids):
    """The ids are those that llama.cpp logs as EOG tokens when it loads these vocabularies."""
    tokens = described(gguf_with_tokens(tmp_path / "m.gguf", [*SPECIAL[:4], *added])).tokenizer.special_tokens
    assert [token.id for token in tokens if token.stops] == stop_ids


def test_a_gguf_file_whose_header_is_cut_short_fails_with_that_cause(tmp_path):
    path = gguf_with_tokens(tmp_path / "m.gguf", SPECIAL)
    path.write_bytes(path.read_bytes()[:500])
    assert failure_of(DescribeModel(str(path))).code == "file-truncated"


def test_the_command_describes_a_hub_model_without_downloading_its_weights(folder, tmp_path):
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    with serve(folder) as hub:
        settings = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "0"}
        finished = command("describe", "org/tiny", env=os.environ | settings)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    for expected in ('model_type: "llama"', "stops at </s>", "About one kilogram <|done|>"):
        assert expected in finished.stdout
    assert not list(tmp_path.glob("cache/**/*.safetensors"))
