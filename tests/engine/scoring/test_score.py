import json
import math
import shutil
from dataclasses import replace

import pytest
import torch
from peft import PeftModel
from transformers import AutoTokenizer

from support.adapters import load_model, run_helpers_in_this_process
from support.jobs import failure_of, result_of
from support.models import with_tokenizer
from weighbridge.engine.api.requests import Repair, Score
from weighbridge.engine.scoring.texts import read_examples

TEXT = "A weighbridge weighs a loaded lorry.\nIt is naïve to guess.\n"
CHAT = [{"role": "user", "content": "How heavy?"}, {"role": "assistant", "content": "Twelve tonnes."}]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}{{ 'assistant:' * add_generation_prompt }}"
)


@pytest.fixture(scope="module")
def base(factory):
    """Gemma 2 caps its logits, which the fused loss has to follow."""
    return with_tokenizer(factory.base("gemma2", vocab_size=260), chat_template=TEMPLATE)


@pytest.fixture
def adapter(factory, base):
    return factory.adapter(base=base, lora_dropout=0.5, target_modules=["q_proj", "up_proj", "lm_head"])


def score_request(base, path, content=TEXT, encoding="utf-8", **options):
    path.write_bytes(content.encode(encoding))
    return Score(str(base), str(path), **{"device": "cpu"} | options)


def test_the_losses_and_samples_are_those_of_transformers(base, adapter, tmp_path, device):
    request = score_request(base, tmp_path / "a.txt", adapter=str(adapter.path), label_smoothing=0.1, device=device)
    request = replace(request, encoding="utf-8")  # A bare GPU host has no chardet.
    scores, tokenizer = result_of(request), AutoTokenizer.from_pretrained(base)
    ids = tokenizer(TEXT, return_tensors="pt").input_ids
    models = (load_model(base), PeftModel.from_pretrained(load_model(base), adapter.path).eval())
    for result, model in zip((scores.base, scores.adapter), models, strict=True):
        output = model(ids, labels=ids)
        smoothed = torch.nn.functional.cross_entropy(output.logits[0, :-1], ids[0, 1:], label_smoothing=0.1)
        expected = (smoothed.item(), output.loss.item(), math.exp(output.loss.item()))
        assert (result.loss, result.nll, result.perplexity) == pytest.approx(expected, rel=1e-5)
        sample = model.generate(ids[:, :16], max_new_tokens=32, do_sample=False)[0, 16:]
        assert result.sample == tokenizer.decode(sample, skip_special_tokens=True)
    assert (scores.tokens, scores.findings) == (ids.numel() - 1, ())


def test_the_loss_of_several_records_is_weighted_by_their_token_counts(base, tmp_path):
    tokenizer, model = AutoTokenizer.from_pretrained(base), load_model(base)
    each = [tokenizer(TEXT).input_ids, tokenizer.apply_chat_template(CHAT, return_dict=False)]
    total = sum(model(torch.tensor([ids]), labels=torch.tensor([ids])).loss.item() * (len(ids) - 1) for ids in each)
    records = [{"messages": CHAT}, {"text": TEXT}]
    for name, content in (("a.jsonl", "\n".join(map(json.dumps, records))), ("a.json", json.dumps(records, indent=1))):
        scores = result_of(score_request(base, tmp_path / name, content))
        assert scores.base.nll == pytest.approx(total / sum(len(ids) - 1 for ids in each), rel=1e-5)
        assert scores.prompt == "user: How heavy?\nassistant:"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_windows_scores_as_a_clean_one(encoding, base, tmp_path):
    clean = result_of(score_request(base, tmp_path / "a.txt"))
    assert result_of(score_request(base, tmp_path / "b.txt", TEXT.replace("\n", "\r\n"), encoding)).base == clean.base


def test_a_long_text_is_split_into_sequences_and_truncated_at_the_token_limit(base, tmp_path):
    scores = result_of(score_request(base, tmp_path / "a.txt", TEXT * 9, tokens=50, max_tokens=120))
    assert (scores.tokens, [each.code for each in scores.findings]) == (49 + 49 + 19, ["text-cut"])


def test_an_adapter_that_peft_silently_skips_does_nothing(base, adapter, tmp_path):
    adapter.rename("base_model", "_orig_mod.base_model")
    scores = result_of(score_request(base, tmp_path / "a.txt", adapter=str(adapter.path)))
    assert [each.code for each in scores.findings] == ["adapter-no-effect", "wrapper-prefix"]


def test_the_first_module_that_is_not_finite_is_named(base, adapter, tmp_path):
    adapter.change("layers.1.mlp.up_proj", lambda tensor: tensor * 1e25)  # Finite, until the two are multiplied.
    scores = result_of(score_request(base, tmp_path / "a.txt", adapter=str(adapter.path)))
    assert (scores.adapter.non_finite_in, scores.adapter.nll) == ("model.layers.1.mlp.up_proj.lora_B", None)
    assert scores.findings[0].code == "output-not-finite"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.json", '[\n{"text": "ab"},\n]', "line 3"),
        ("a.csv", "text\nab", "a.csv is a table"),
        ("a.txt", " \n", "a.txt is empty"),
        ("a.txt", "\x89PNG\0\1", "a.txt is not text"),
        ("a.jsonl", '{"text": "ab"}\n{"text": ', "Line 2 of a.jsonl is not JSON"),
        ("a.jsonl", '{"text": "ab"}\n{"label": 1}', "Line 2 of a.jsonl holds nothing to score"),
    ],
)
def test_a_bad_text_is_named_with_its_line(name, content, words, base, tmp_path):
    assert words in failure_of(score_request(base, tmp_path / name, content)).message


@pytest.mark.parametrize(
    "record",
    [
        {"instruction": "How heavy?", "input": "", "output": "Twelve tonnes."},
        {"conversations": [{"from": "human", "value": "How heavy?"}, {"from": "gpt", "value": "Twelve tonnes."}]},
        {"messages": [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in CHAT]},
    ],
)
def test_the_common_chat_formats_are_read_as_the_same_conversation(record, tmp_path):
    (path := tmp_path / "a.jsonl").write_text(json.dumps(record))
    assert list(read_examples(path)[0]) == [CHAT]


def test_a_character_that_was_cut_in_half_is_replaced(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("naïve café né é".encode()[:-1])
    assert list(read_examples(path)[0]) == ["naïve café né \ufffd"]
    path.write_text('{"text": "half \\ud83d"}')
    assert list(read_examples(path)[0]) == ["half ?"]


def test_an_moe_routers_auxiliary_loss_is_left_out_of_the_score(factory, base, tmp_path):
    experts = factory.base("mixtral", vocab_size=260, output_router_logits=True, router_aux_loss_coef=0.5)
    (tokenizer := AutoTokenizer.from_pretrained(base)).save_pretrained(experts)
    ids = tokenizer(TEXT, return_tensors="pt").input_ids
    expected = torch.nn.functional.cross_entropy(load_model(experts)(ids).logits[0, :-1], ids[0, 1:]).item()
    assert result_of(score_request(experts, tmp_path / "a.txt")).base.nll == pytest.approx(expected, rel=1e-5)


def test_a_scale_that_is_far_too_large_is_reported_by_both_score_and_repair(factory, base, tmp_path, monkeypatch):
    run_helpers_in_this_process(monkeypatch)
    adapter = factory.adapter(base=base, target_modules=["lm_head"])
    adapter.configure(lora_alpha=1e5)
    uncapped = shutil.copytree(base, tmp_path / "uncapped")
    config = json.loads((uncapped / "config.json").read_text()) | {"final_logit_softcapping": None}
    (uncapped / "config.json").write_text(json.dumps(config))
    scores = result_of(score_request(uncapped, tmp_path / "a.txt", adapter=str(adapter.path)))
    assert [each.code for each in scores.findings] == ["adapter-much-worse"]
    assert "delta-huge" in [each.code for each in result_of(Repair(str(adapter.path), None, str(base))).findings]
