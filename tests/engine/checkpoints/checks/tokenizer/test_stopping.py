"""Chat templates and stop tokens. `generate` and `apply_chat_template` are the references."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from jinja2 import TemplateError, TemplateSyntaxError
from transformers import AutoModelForCausalLM, AutoTokenizer

from support.jobs import opened, returned
from support.real import SMOLLM2
from support.text_models import TEMPLATE, edit_json, summary, tokenizer_findings, word_tokenizer
from weighbridge.engine.analysis.description import describe_folder
from weighbridge.engine.checkpoints.checks.tokenizer import tokenizer_corrections
from weighbridge.engine.checkpoints.tokenizer_files import TokenizerFiles
from weighbridge.engine.checkpoints.tokenizer_files.sample_chat import render_sample_chat

DONE = 5
CHAT = [
    {"role": "user", "content": "What does a litre of water weigh"},
    {"role": "assistant", "content": "About one kilogram"},
    {"role": "user", "content": "And a litre of oil"},
]


def stops_at(folder, token_id):
    """Return whether `generate` stops when the model produces this token."""
    model = AutoModelForCausalLM.from_pretrained(folder)
    output = model.generate(torch.tensor([[9]]), max_new_tokens=3, sequence_bias=[[[token_id], 1e4]])
    return output[0].tolist() == [9, token_id]


def correct(folder):
    for correction in returned(tokenizer_corrections(opened(folder))):
        path = folder / correction.file
        path.write_text(json.dumps(correction.applied_to(json.loads(path.read_text()))))


def with_template(folder, template):
    (folder / "chat_template.jinja").write_text(template)
    return folder


@pytest.mark.parametrize("generation", ['{"eos_token_id": 2}', '{"do_sample": false}', "{}", None])
@pytest.mark.parametrize("tokenizer", [{"template": TEMPLATE}, {"eos_token": "<|done|>"}], ids=["template", "eos"])
def test_generation_that_runs_past_the_end_of_a_turn_is_reported_and_corrected(folder, tokenizer, generation):
    word_tokenizer(**tokenizer).save_pretrained(folder)
    path = folder / "generation_config.json"
    path.write_text(generation) if generation else path.unlink()
    stopped_at_eos = stops_at(folder, 2)
    assert not stops_at(folder, DONE)
    file = path.name if generation else "config.json"
    assert summary(tokenizer_findings(folder)) == [("warning", "stop-token-mismatch", file)]
    correct(folder)
    assert stops_at(folder, DONE) and stops_at(folder, 2) == stopped_at_eos
    assert tokenizer_findings(folder) == []


def test_config_json_does_not_make_up_for_the_generation_config(folder):
    edit_json(with_template(folder, TEMPLATE) / "config.json", eos_token_id=[2, DONE])
    assert not stops_at(folder, DONE)
    assert [each.code for each in tokenizer_findings(folder)] == ["stop-token-mismatch"]


def test_a_stale_id_in_config_json_alone_is_a_note(folder):
    word_tokenizer(TEMPLATE, eos_token="<|done|>").save_pretrained(folder)
    edit_json(folder / "generation_config.json", eos_token_id=DONE)
    assert stops_at(folder, DONE)
    assert summary(tokenizer_findings(folder)) == [("note", "stop-token-mismatch", "config.json")]


def test_a_stop_token_given_as_text_is_an_error(folder):
    edit_json(folder / "generation_config.json", eos_token_id="</s>")
    with pytest.raises((TypeError, ValueError)):
        stops_at(folder, 2)
    assert summary(tokenizer_findings(folder)) == [("error", "stop-token-mismatch", "generation_config.json")]
    correct(folder)
    assert stops_at(folder, 2)


def test_a_model_that_does_not_generate_needs_no_stop_token(folder):
    edit_json(with_template(folder, TEMPLATE) / "config.json", architectures=["LlamaForSequenceClassification"])
    assert tokenizer_findings(folder) == []


@pytest.mark.parametrize(
    ("turn", "ending", "stop_id", "is_healthy"),
    [
        ("<|turn|>{{ m.content }}", "", 4, True),  # GLM stops at the token that opens the next turn.
        ("{{ m.content }}<|done|></s>", "", 2, True),  # Command R7B closes a reply, and then the turn.
        ("{{ m.content }}<|done|>", "{% if not add_generation_prompt %}</s>{% endif %}", 2, False),  # Phi-3.
    ],
)
def test_a_stop_token_must_follow_every_reply(folder, turn, ending, stop_id, is_healthy):
    with_template(folder, "{% for m in messages %}" + turn + "{% endfor %}" + ending)
    edit_json(folder / "generation_config.json", eos_token_id=stop_id)
    assert [each.code for each in tokenizer_findings(folder)] == ([] if is_healthy else ["stop-token-mismatch"])


def test_a_template_with_a_syntax_error_is_an_error(folder):
    with_template(folder, TEMPLATE[:-8])
    with pytest.raises(TemplateSyntaxError):
        AutoTokenizer.from_pretrained(folder).apply_chat_template(CHAT)
    assert summary(tokenizer_findings(folder)) == [("error", "bad-chat-template", "chat_template.jinja")]


@pytest.mark.parametrize(
    ("template", "severity", "cause"),
    [
        (TEMPLATE.replace("<|done|>", "<|im_end|>"), "warning", "<|im_end|>, which the tokenizer does not keep"),
        ("chatml", "error", "never reads `messages`"),
        ("{{ raise_exception('Only documents') }}", "note", "Only documents"),
        ("{{ messages.__class__.__name__ }}", "warning", "unsafe"),
        ("{% for _ in range(99999) %}{{ messages }}{% endfor %}", "warning", "passed the limit"),
        ("{{ (messages[0].role * 2 ** 28) | length }}", "warning", "passed the limit"),
    ],
)
def test_a_template_that_gives_no_usable_chat_is_reported_with_its_cause(folder, template, severity, cause):
    (finding,) = tokenizer_findings(with_template(folder, template))
    assert finding.severity == severity and cause in finding.message


@pytest.mark.slow
def test_a_template_that_never_ends_is_stopped(folder):
    loops = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    (finding,) = tokenizer_findings(with_template(folder, loops))
    assert "passed the limit" in finding.message


def test_the_summary_has_the_special_tokens_and_the_chat_as_transformers_renders_it(folder):
    template = """{{ bos_token }}{{ strftime_now('%%') }}{% set seen = namespace(count=0) %}
    {% for m in messages %}
        {% if loop.index > 9 %}{% break %}{% endif %}
        {% generation %}{{ m.content }}{% endgeneration %}{{ {'é': '<'} | tojson }}{{ eos_token }}
    {% endfor %}{{ 'Reply:' if add_generation_prompt }}"""
    described = returned(describe_folder(with_template(folder, template), "model"))
    prompt, tokens = described.chat_template.prompt, described.tokenizer.special_tokens
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert prompt == tokenizer.apply_chat_template(CHAT, tokenize=False, add_generation_prompt=True)
    assert {each.text: each.id for each in tokens} == tokenizer.get_added_vocab()
    assert [each.roles for each in tokens if each.stops] == [("eos_token",)]


@pytest.mark.slow
def test_every_template_that_trl_ships_renders_as_in_transformers(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    in_parts = [each | {"content": [{"type": "text", "text": each["content"]}]} for each in CHAT]
    paths = sorted(Path(pytest.importorskip("trl").__file__).parent.glob("chat_templates/*.jinja"))
    for path in paths or pytest.skip("needs a TRL that ships chat templates"):
        tokenizer.chat_template = path.read_text("utf-8")
        (folder / "chat_template.jinja").write_bytes(path.read_bytes())
        prompt = returned(render_sample_chat(TokenizerFiles(folder))).prompt
        expected = []
        for chat in (CHAT, in_parts):
            with suppress(TemplateError, TypeError):  # A template may take only one of the two forms.
                expected.append(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))
        assert prompt in expected, path.name


@pytest.mark.slow
@pytest.mark.hub
@pytest.mark.parametrize(
    "repository",
    [SMOLLM2, "distilbert/distilgpt2", "google-t5/t5-small", "openai/whisper-tiny", "facebook/dinov2-small"],
)
def test_published_models_have_no_findings(repository):
    from weighbridge.engine.sources.locate import locate

    assert tokenizer_findings(returned(locate(repository)).path) == []
