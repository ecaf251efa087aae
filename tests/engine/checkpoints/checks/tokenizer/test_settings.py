"""Settings that are valid JSON. transformers decides which of them are faults."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from support.models import VOCABULARY
from support.text_models import TEMPLATE, edit_json, summary, tokenizer_findings


def fails(action):
    try:
        action()
    except (AttributeError, LookupError, TypeError, ValueError):
        return True
    return False


@pytest.mark.parametrize(
    "fields",
    [
        {"padding_side": "Left"},
        {"padding_side": "left"},
        {"truncation_side": None},
        {"model_max_length": "2048"},
        {"model_max_length": 1e30},
        {"model_max_length": None},
        {"tokenizer_class": ["PreTrainedTokenizerFast"]},
        {"additional_special_tokens": "<|turn|>"},
        {"additional_special_tokens": [4]},
        {"additional_special_tokens": ["<|turn|>"]},
        {"extra_special_tokens": {}},
        {"chat_template": [TEMPLATE]},
        {"chat_template": [{"name": "default"}]},
        {"chat_template": [{"name": "tool_use", "template": TEMPLATE}]},
    ],
    ids=lambda fields: str(fields)[:50],
)
def test_a_setting_that_the_tokenizer_fails_on_is_an_error(folder, fields):
    edit_json(folder / "tokenizer_config.json", **fields)
    is_fault = fails(lambda: AutoTokenizer.from_pretrained(folder)("word9"))
    assert summary(tokenizer_findings(folder)) == [("error", "bad-tokenizer", "tokenizer_config.json")] * is_fault


@pytest.mark.parametrize(
    "fields",
    [
        {"do_sample": True, "temperature": 0.0},
        {"do_sample": False, "temperature": 0.0},
        {"do_sample": True, "temperature": 1},
        {"do_sample": True, "temperature": 2},
        {"do_sample": True, "temperature": None},
        {"do_sample": True, "top_k": -1},
        {"do_sample": True, "top_k": 0},
        {"repetition_penalty": 2},
        {"repetition_penalty": 1.1},
        {"max_new_tokens": 0},
        {"eos_token_id": 2.0},
        {"forced_eos_token_id": VOCABULARY},
    ],
    ids=str,
)
def test_a_generation_setting_is_an_error_if_loading_fails_and_a_warning_if_generating_does(folder, fields):
    edit_json(folder / "generation_config.json", **fields)
    if fails(lambda: AutoModelForCausalLM.from_pretrained(folder)):
        expected = ["error"]
    else:
        model = AutoModelForCausalLM.from_pretrained(folder)
        expected = ["warning"] * fails(lambda: model.generate(torch.tensor([[9, 10]]), max_new_tokens=1))
    assert [each.severity for each in tokenizer_findings(folder)] == expected


@pytest.mark.parametrize("bos_id", [1, VOCABULARY])
def test_an_id_that_the_post_processor_inserts_needs_a_row(folder, bos_id):
    step = {"type": "BertProcessing", "cls": ["<s>", bos_id], "sep": ["</s>", 2]}
    edit_json(folder / "tokenizer.json", post_processor=step)
    ids = AutoTokenizer.from_pretrained(folder)("word9", return_tensors="pt").input_ids
    is_fault = fails(lambda: AutoModelForCausalLM.from_pretrained(folder)(ids))
    assert is_fault == (bos_id == VOCABULARY)
    assert summary(tokenizer_findings(folder)) == [("warning", "tokens-past-embedding", "tokenizer.json")] * is_fault
