"""Damaged and absent files. AutoTokenizer decides which of them are errors."""

import base64
import io
import json
import shutil

import pytest
import sentencepiece
from tokenizers import ByteLevelBPETokenizer, Tokenizer, models
from transformers import AutoProcessor, AutoTokenizer, ByT5Tokenizer, GenerationConfig

from support.models import VOCABULARY, tiny_lm
from support.text_models import LFS_POINTER, edit_json, summary, tokenizer_findings
from weighbridge.engine.checkpoints.tokenizer_files import TokenizerFiles

DAMAGE = {
    "lfs-pointer": lambda _: LFS_POINTER.encode(),
    "html-page": lambda _: b"<!DOCTYPE html>\n<html><body>Sign in</body></html>",
    "file-truncated": lambda raw: raw[: len(raw) // 2],
    "bad-tokenizer": lambda raw: raw.replace(b":", b"=", 1),
    "config-encoding": lambda raw: b"\xef\xbb\xbf" + raw,
}
TEXT = [f"the {thing} weighs {number} tonnes on the bridge" for thing in ("lorry", "crate") for number in range(40)]


def spoil(path, code):
    path.write_bytes(DAMAGE[code](path.read_bytes()))


def loads(folder):
    try:
        AutoTokenizer.from_pretrained(folder)
    except Exception:
        return False
    return True


def without_tokenizer(folder):
    for path in folder.glob("tokenizer*.json"):
        path.unlink()
    return folder


def test_a_healthy_folder_has_no_findings(folder):
    assert tokenizer_findings(folder) == []


@pytest.mark.parametrize("code", DAMAGE)
@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_damage_that_stops_autotokenizer_is_one_error(folder, name, code):
    spoil(folder / name, code)
    assert not loads(folder)
    assert summary(tokenizer_findings(folder)) == [("error", code, name)]


@pytest.mark.parametrize("name", ["special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt"])
@pytest.mark.parametrize("lists_added_tokens", [False, True])
def test_a_damaged_file_is_an_error_only_if_autotokenizer_reads_it(folder, name, lists_added_tokens):
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config.pop("added_tokens_decoder", None)
    config |= {"added_tokens_decoder": {"2": {"content": "</s>", "special": True}}} if lists_added_tokens else {}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / name).write_text(LFS_POINTER)
    assert summary(tokenizer_findings(folder)) == [("warning" if loads(folder) else "error", "lfs-pointer", name)]


@pytest.mark.parametrize(
    "fields",
    [
        {"model": None},
        {"model": {"type": "WordLevel", "vocab": {"a": "0"}, "unk_token": "a"}},
        {"model": {"type": "Unigram", "vocab": [1, 2]}},
        {"model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": [["a", "c"]]}},
        {"pre_tokenizer": {"type": "Unheard"}},
        {"added_tokens": [{"id": 1}]},
    ],
)
def test_valid_json_that_the_tokenizers_library_refuses_is_an_error(folder, fields):
    edit_json(folder / "tokenizer.json", **fields)
    assert not loads(folder)
    assert summary(tokenizer_findings(folder)) == [("error", "bad-tokenizer", "tokenizer.json")]


@pytest.mark.parametrize("fields", [{"eos_token": 2}, {"added_tokens_decoder": {"2": "</s>"}}])
def test_a_config_that_gives_no_text_for_a_token_is_an_error(folder, fields):
    edit_json(folder / "tokenizer_config.json", **fields)
    assert not loads(folder)
    assert summary(tokenizer_findings(folder)) == [("error", "bad-tokenizer", "tokenizer_config.json")]


@pytest.mark.parametrize("odd", [None, 5, "", "\ud800", [[]], [{"name": []}], {"content": 1}, {"9" * 5000: {}}])
def test_fields_of_any_type_give_findings_and_no_exception(folder, odd):
    keys = "eos_token extra_special_tokens added_tokens_decoder auto_map tokenizer_class eos_token_id stop_strings"
    for name in ("tokenizer_config.json", "generation_config.json"):
        original = (folder / name).read_text()
        for key in keys.split():
            edit_json(folder / name, **{key: odd})
            assert all(each.remedy for each in tokenizer_findings(folder))
            (folder / name).write_text(original)


def test_a_folder_in_place_of_a_file_is_reported(folder):
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer.json").mkdir()
    assert summary(tokenizer_findings(folder)) == [("error", "cannot-open", "tokenizer.json")]


def test_a_damaged_generation_config_is_a_warning_because_transformers_falls_back(folder):
    edit_json(folder / "generation_config.json", eos_token_id=5)
    spoil(folder / "generation_config.json", "file-truncated")
    with pytest.raises(OSError, match="not a valid JSON"):
        GenerationConfig.from_pretrained(folder)
    assert type(tiny_lm()).from_pretrained(folder).generation_config.eos_token_id == 2
    assert summary(tokenizer_findings(folder)) == [("warning", "file-truncated", "generation_config.json")]


def test_a_large_tokenizer_json_is_read_without_most_merges_but_its_damage_is_found(tmp_path):
    pairs = [(f"a{left}", f"b{right}") for left in range(150) for right in range(150)]
    words = dict.fromkeys(word for left, right in pairs for word in (left, right, left + right))
    backend, path = Tokenizer(models.BPE({word: n for n, word in enumerate(words)}, pairs)), tmp_path / "tokenizer.json"
    backend.save(str(path))
    raw = path.read_bytes()
    assert TokenizerFiles(tmp_path).tokens.ids == backend.get_vocab()
    middle = len(raw) * 2 // 3
    for damaged in (raw[:middle], raw[:-3], raw[:middle] + bytes(512) + raw[middle + 512 :]):
        path.write_bytes(damaged)
        assert TokenizerFiles(tmp_path).vocabulary.code in ("file-truncated", "bad-tokenizer")


@pytest.fixture
def gpt2_files(tmp_path):
    """A model whose tokenizer is vocab.json and merges.txt alone."""
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(TEXT, 300, special_tokens=["<|endoftext|>"], show_progress=False)
    tiny_lm("gpt2", vocab_size=300).save_pretrained(tmp_path)
    trained.save_model(str(tmp_path))
    assert tokenizer_findings(tmp_path) == []
    return tmp_path


def test_merges_cut_at_the_end_of_a_line_load_but_are_an_error(gpt2_files):
    before = AutoTokenizer.from_pretrained(gpt2_files).encode(TEXT[0])
    merges = gpt2_files / "merges.txt"
    merges.write_text("".join(merges.read_text("utf-8").splitlines(keepends=True)[:10]), "utf-8")
    assert AutoTokenizer.from_pretrained(gpt2_files).encode(TEXT[0]) != before
    assert summary(tokenizer_findings(gpt2_files)) == [("error", "file-truncated", "merges.txt")]


def test_a_bpe_vocabulary_needs_its_merges(gpt2_files):
    (gpt2_files / "merges.txt").unlink()
    assert not loads(gpt2_files)
    assert summary(tokenizer_findings(gpt2_files)) == [("error", "bad-tokenizer", "merges.txt")]


def test_a_word_list_that_ends_early_is_an_error(folder):
    words = without_tokenizer(folder) / "vocab.txt"
    words.write_text("".join(f"word{number}\n" for number in range(VOCABULARY)))
    assert tokenizer_findings(folder) == []
    words.write_text(words.read_text()[:302])
    assert summary(tokenizer_findings(folder)) == [("error", "bad-tokenizer", "vocab.txt")]


@pytest.mark.parametrize("name", ["tokenizer.model", "spiece.model", "sentencepiece.bpe.model"])
def test_a_sentencepiece_model_that_is_cut_short_is_an_error_unless_there_is_a_tokenizer_json(folder, name):
    proto = io.BytesIO()
    options = {"vocab_size": 90, "model_type": "bpe", "minloglevel": 2, "num_threads": 1}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(TEXT), model_writer=proto, **options)
    (folder / name).write_bytes(proto.getvalue()[:500])
    assert loads(folder) and summary(tokenizer_findings(folder)) == [("warning", "bad-tokenizer", name)]
    assert summary(tokenizer_findings(without_tokenizer(folder))) == [("error", "bad-tokenizer", name)]
    (folder / name).write_bytes(proto.getvalue())
    assert tokenizer_findings(folder) == [] and TokenizerFiles(folder).tokens.size == 90


def test_tiktoken_ranks_are_read_under_the_name_of_a_sentencepiece_model(folder):
    ranks = b"".join(base64.b64encode(bytes([rank])) + b" %d\n" % rank for rank in range(VOCABULARY))
    (without_tokenizer(folder) / "tokenizer.model").write_bytes(ranks)
    assert tokenizer_findings(folder) == []
    (folder / "tokenizer.model").write_bytes(ranks[:-5])
    assert summary(tokenizer_findings(folder)) == [("error", "bad-tokenizer", "tokenizer.model")]


def test_tekken_uses_only_as_many_tokens_as_its_config_states(folder):
    vocabulary = [{"rank": rank, "token_bytes": base64.b64encode(bytes([rank])).decode()} for rank in range(200)]
    for size, expected in ((VOCABULARY, []), (VOCABULARY + 1, [("error", "tokens-past-embedding", "tekken.json")])):
        config = {"default_vocab_size": size, "default_num_special_tokens": 10}
        (without_tokenizer(folder) / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocabulary}))
        assert summary(tokenizer_findings(folder)) == expected


def test_no_tokenizer_is_a_warning_and_half_of_one_is_an_error(folder):
    (folder / "tokenizer.json").unlink()
    assert not loads(folder)
    assert summary(tokenizer_findings(folder)) == [("error", "tokenizer-missing", "tokenizer.json")]
    assert summary(tokenizer_findings(without_tokenizer(folder))) == [
        ("warning", "tokenizer-missing", "tokenizer.json")
    ]


def test_a_tokenizer_of_bytes_needs_no_vocabulary(folder):
    ByT5Tokenizer().save_pretrained(without_tokenizer(folder))
    assert tokenizer_findings(folder) == []


def test_a_pipelines_text_encoder_and_a_lone_file_need_no_tokenizer(folder):
    encoder = without_tokenizer(folder).rename(folder.with_name("text_encoder_2"))
    assert tokenizer_findings(encoder) == []
    (encoder / "config.json").unlink()
    (encoder / "vocab.json").write_text("of something else")
    assert tokenizer_findings(encoder / "model.safetensors") == []


def test_a_pipelines_tokenizer_folder_is_checked(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "tokenizer", ignore=shutil.ignore_patterns("*.safetensors"))
    (tmp_path / "model_index.json").write_text(json.dumps({"model": ["transformers", "LlamaModel"]}))
    spoil(tmp_path / "tokenizer/tokenizer.json", "lfs-pointer")
    assert summary(tokenizer_findings(tmp_path)) == [("error", "lfs-pointer", "tokenizer/tokenizer.json")]


def test_a_speech_model_needs_the_settings_of_its_processor(folder):
    from transformers import WhisperConfig, WhisperFeatureExtractor

    WhisperConfig(vocab_size=VOCABULARY).save_pretrained(folder)
    with pytest.raises(OSError, match=r"preprocessor_config\.json"):
        AutoProcessor.from_pretrained(folder)
    assert summary(tokenizer_findings(folder)) == [("warning", "processor-missing", "preprocessor_config.json")]
    WhisperFeatureExtractor().save_pretrained(folder)
    assert tokenizer_findings(folder) == []
    spoil(folder / "preprocessor_config.json", "file-truncated")
    assert summary(tokenizer_findings(folder)) == [("error", "file-truncated", "preprocessor_config.json")]


def test_a_processor_config_counts_only_if_it_holds_the_image_processor(folder):
    edit_json(folder / "config.json", vision_config={"hidden_size": 8})
    (folder / "processor_config.json").write_text('{"processor_class": "LlavaProcessor"}')
    assert [each.code for each in tokenizer_findings(folder)] == ["processor-missing"]
    edit_json(folder / "processor_config.json", image_processor={"image_processor_type": "CLIPImageProcessor"})
    assert tokenizer_findings(folder) == []
