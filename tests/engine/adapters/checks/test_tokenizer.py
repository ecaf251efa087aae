"""The tokenizer that an adapter is used with, in `check` and in `merge`."""

import shutil

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from support.jobs import check, failure_of, result_of
from support.models import VOCABULARY, as_peft, tiny_lm
from support.text_models import (
    EMBEDDING,
    HEAD,
    LFS_POINTER,
    TEMPLATE,
    edit_json,
    save_text_model,
    set_rows,
    summary,
    tokenizer_findings,
    word_tokenizer,
)
from weighbridge.engine.api.requests import Merge

TURN, DONE = 4, 5


@pytest.fixture
def base(tmp_path):
    return save_text_model(tmp_path / "base")


def save_adapter(base, tokenizer=None, rows=None, **settings):
    """Save an adapter beside its base. Weights that it trains in full are moved, as training would move them."""
    model, folder = AutoModelForCausalLM.from_pretrained(base), base.with_name("adapter")
    if rows:
        model.resize_token_embeddings(rows)
    model = as_peft(model, **{"target_modules": ["q_proj"]} | settings)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(0, 0.02)
    model.save_pretrained(folder, save_embedding_layers=bool(rows))
    if tokenizer:
        tokenizer.save_pretrained(folder)
    return folder


def findings_of(adapter, base):
    return [each for each in check(adapter, base=str(base)).findings if each.severity != "note"]


def merge(adapter, base):
    return Merge(str(adapter), str(base.with_name("merged")), base=str(base))


def with_new_token():
    tokenizer = word_tokenizer()
    tokenizer.add_tokens(["<|mark|>"], special_tokens=True)
    return tokenizer


def test_a_token_that_the_adapter_has_no_row_for_is_one_error_and_stops_a_merge(base):
    adapter = save_adapter(base, with_new_token())
    assert summary(findings_of(adapter, base)) == [("error", "tokens-past-embedding", "tokenizer.json")]
    assert failure_of(merge(adapter, base)).code == "tokens-past-embedding"
    assert not base.with_name("merged").exists()


def test_a_spare_token_that_the_base_already_has_does_not_stop_a_merge(base):
    tokenizer = word_tokenizer(image_token="<image>")
    tokenizer.save_pretrained(base)
    result_of(merge(save_adapter(base, tokenizer), base))
    assert len(AutoTokenizer.from_pretrained(base.with_name("merged"))) == VOCABULARY + 1


@pytest.mark.parametrize(("trained", "codes"), [(["embed_tokens", "lm_head"], []), (None, ["tokens-untrained"])])
def test_resized_embeddings_are_merged_and_reported_if_they_were_only_saved(base, trained, codes):
    adapter = save_adapter(base, with_new_token(), VOCABULARY + 1, modules_to_save=trained)
    assert [each.code for each in findings_of(adapter, base) if each.code.startswith("tokens-")] == codes
    result_of(merge(adapter, base))
    assert [each.code for each in tokenizer_findings(base.with_name("merged"))] == codes


def test_a_damaged_tokenizer_is_an_error_in_the_adapter_and_a_warning_in_the_base(base):
    adapter = save_adapter(base)
    (base / "tokenizer.json").write_text(LFS_POINTER)
    assert summary(findings_of(adapter, base)) == [("warning", "lfs-pointer", "tokenizer.json")]
    shutil.copy(base / "tokenizer.json", adapter)
    assert summary(check(adapter).findings) == [("error", "lfs-pointer", "tokenizer.json")]


@pytest.mark.parametrize(
    ("settings", "untrained"),
    [
        ({}, [EMBEDDING]),
        ({"modules_to_save": ["embed_tokens"]}, [HEAD]),
        ({"trainable_token_indices": [TURN, DONE]}, [HEAD]),
        ({"modules_to_save": ["embed_tokens", "lm_head"]}, []),
        ({"target_modules": ["embed_tokens", "lm_head"]}, []),
    ],
)
def test_untrained_chat_tokens_of_the_base_are_reported_unless_the_adapter_trains_them(base, settings, untrained):
    for name in (EMBEDDING, HEAD):
        set_rows(base, name, [TURN, DONE], 0)
    adapter = save_adapter(base, word_tokenizer(TEMPLATE), **settings)
    assert [each.tensor for each in findings_of(adapter, base) if each.code == "tokens-untrained"] == untrained


@pytest.mark.parametrize(
    ("trained", "left"),
    [(["embed_tokens"], "output layer"), (["lm_head"], "embedding"), (["embed_tokens", "lm_head"], None)],
)
def test_training_one_of_two_tied_layers_leaves_the_other_untrained(base, trained, left):
    tiny_lm(tie_word_embeddings=True).save_pretrained(base)
    set_rows(base, EMBEDDING, [TURN, DONE], 0)
    adapter = save_adapter(base, word_tokenizer(TEMPLATE), modules_to_save=trained)
    messages = [each.message for each in findings_of(adapter, base) if each.code == "tokens-untrained"]
    assert [f"in the {left} were" in each for each in messages] == ([True] if left else [])


@pytest.mark.parametrize("has_generation_config", [True, False])
@pytest.mark.parametrize("tokenizer", [{"template": TEMPLATE}, {"eos_token": "<|done|>"}], ids=["template", "eos"])
def test_a_merged_model_stops_at_the_adapters_end_of_turn_and_at_the_bases(base, tokenizer, has_generation_config):
    if not has_generation_config:
        (base / "generation_config.json").unlink()
    result_of(merge(save_adapter(base, word_tokenizer(**tokenizer)), base))
    merged = base.with_name("merged")
    assert AutoModelForCausalLM.from_pretrained(merged).generation_config.eos_token_id == [DONE, 2]
    assert tokenizer_findings(merged) == []


def test_stop_tokens_of_the_base_that_miss_its_own_template_are_reported_for_the_adapter(base):
    word_tokenizer(TEMPLATE).save_pretrained(base)
    adapter = save_adapter(base, word_tokenizer(TEMPLATE))
    assert summary(findings_of(adapter, base)) == [("warning", "eos-differs", "generation_config.json")]
    edit_json(base / "generation_config.json", eos_token_id=[2, DONE])
    assert findings_of(adapter, base) == []
