"""Tokens without a row in the embedding, and tokens whose rows were never trained."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from support.models import VOCABULARY, tiny_lm
from support.text_models import (
    EMBEDDING,
    HEAD,
    TEMPLATE,
    edit_json,
    set_rows,
    summary,
    tokenizer_findings,
    word_tokenizer,
)
from weighbridge.engine.checkpoints.tokenizer_files import TokenizerFiles


def saved_with(folder, change):
    tokenizer = word_tokenizer()
    change(tokenizer)
    tokenizer.save_pretrained(folder)


def legacy_file(folder):
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config.pop("added_tokens_decoder", None)
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "added_tokens.json").write_text('{"<new>": 500}')


WAYS_TO_ADD = {
    "add_tokens": ("tokenizer.json", lambda at: saved_with(at, lambda each: each.add_tokens(["<new>"]))),
    "declared": ("tokenizer.json", lambda at: word_tokenizer(extra_special_tokens=["<new>"]).save_pretrained(at)),
    "pad_token": ("tokenizer_config.json", lambda at: edit_json(at / "tokenizer_config.json", pad_token="<new>")),
    "decoder": (
        "tokenizer_config.json",
        lambda at: edit_json(at / "tokenizer_config.json", added_tokens_decoder={"9": {"content": "<new>"}}),
    ),
    "legacy": ("added_tokens.json", legacy_file),
}


@pytest.mark.parametrize(("file", "add"), WAYS_TO_ADD.values(), ids=WAYS_TO_ADD)
def test_a_token_without_a_row_is_an_error_however_it_was_added(folder, file, add):
    add(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    with pytest.raises(IndexError):
        tiny_lm()(tokenizer("word9 <new>", return_tensors="pt").input_ids)
    assert TokenizerFiles(folder).tokens.ids == tokenizer.get_vocab()
    (finding,) = tokenizer_findings(folder)
    assert summary([finding]) == [("error", "tokens-past-embedding", file)]
    assert "<new>" in finding.message and f"resize_token_embeddings({len(tokenizer)})" in finding.remedy


def test_a_larger_vocabulary_is_taken_for_another_models(folder):
    word_tokenizer(size=VOCABULARY + 20).save_pretrained(folder)
    (finding,) = tokenizer_findings(folder)
    assert finding.severity == "error" and "another model" in finding.remedy


@pytest.mark.parametrize(("token", "severity"), [("<image_soft_token>", "note"), ("<|mark|>", "warning")])
def test_a_special_token_that_nothing_uses_is_no_error(folder, token, severity):
    saved_with(folder, lambda each: each.add_tokens([token], special_tokens=True))
    assert summary(tokenizer_findings(folder)) == [(severity, "tokens-past-embedding", "tokenizer.json")]


def test_a_padded_embedding_is_healthy(folder):
    word_tokenizer(size=VOCABULARY - 8).save_pretrained(folder)
    set_rows(folder, EMBEDDING, slice(-8, None), 0)
    assert tokenizer_findings(folder) == []


def test_a_padding_id_without_a_row_is_reported(folder):
    edit_json(folder / "generation_config.json", pad_token_id=VOCABULARY)
    assert summary(tokenizer_findings(folder)) == [("warning", "tokens-past-embedding", "generation_config.json")]


@pytest.fixture
def chat_model(folder):
    word_tokenizer(TEMPLATE).save_pretrained(folder)
    edit_json(folder / "generation_config.json", eos_token_id=[2, 5])
    return folder


@pytest.mark.parametrize(
    ("name", "values"), [(EMBEDDING, 0), (EMBEDDING, 1e-21), (HEAD, 0), (HEAD, lambda weight: weight[7])]
)
def test_a_chat_token_whose_row_is_zero_or_that_of_a_reserved_token_is_untrained(chat_model, name, values):
    set_rows(chat_model, name, 5, values)
    (finding,) = tokenizer_findings(chat_model)
    assert (finding.severity, finding.code, finding.tensor) == ("warning", "tokens-untrained", name)
    assert "<|done|>" in finding.message and "<|turn|>" not in finding.message


def test_reserved_tokens_and_the_padding_row_may_be_untrained(chat_model):
    for name in (EMBEDDING, HEAD):
        set_rows(chat_model, name, [0, 6, 7], 0)
    assert tokenizer_findings(chat_model) == []


@pytest.mark.parametrize(("token", "severity"), [("<fim_pad>", "note"), ("kilogram", "warning")])
def test_an_untrained_word_is_a_warning_and_unused_markup_a_note(folder, token, severity):
    tokenizer = word_tokenizer(size=VOCABULARY - 4)
    tokenizer.add_tokens([token])
    tokenizer.save_pretrained(folder)
    set_rows(folder, EMBEDDING, slice(-4, None), lambda weight: weight[-1])
    assert summary(tokenizer_findings(folder)) == [(severity, "tokens-untrained", "model.safetensors")]


def test_a_stop_token_may_be_a_copy_of_another(chat_model):
    set_rows(chat_model, HEAD, 5, lambda weight: weight[2])
    assert tokenizer_findings(chat_model) == []


@pytest.mark.parametrize("added", [["kilogram"], ["<tool>", "</tool>"]])
def test_rows_that_resizing_made_are_untrained_until_a_step_moves_them(folder, added):
    tokenizer, model = word_tokenizer(), AutoModelForCausalLM.from_pretrained(folder)
    tokenizer.add_tokens(added, special_tokens=len(added) > 1)
    tokenizer.save_pretrained(folder)
    model.resize_token_embeddings(len(tokenizer))
    model.save_pretrained(folder)
    (finding,) = tokenizer_findings(folder)
    assert (finding.severity, finding.code) == ("warning", "tokens-untrained")
    assert all(token in finding.message for token in added)

    ids = tokenizer(" ".join(["word9", *added, "word10"]), return_tensors="pt").input_ids
    model(ids, labels=ids).loss.backward()
    torch.optim.Adam(model.parameters(), 1e-3).step()
    model.save_pretrained(folder)
    assert tokenizer_findings(folder) == []
