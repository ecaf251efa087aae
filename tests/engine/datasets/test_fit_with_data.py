import shutil
import threading
from dataclasses import replace

import pytest

from support.hub_server import point_client_at, serve
from support.jobs import failure_of, result_of
from weighbridge.engine.api.requests import MAX_SEQUENCE_TOKENS, Fit
from weighbridge.engine.datasets import scanning


@pytest.fixture
def fit(chat_model, write):
    """Return a function that makes a request for texts of these lengths, BOS included."""

    def fit(lengths, tokens=MAX_SEQUENCE_TOKENS, **options):
        data = str(write([{"text": "a" * (length - 1)} for length in lengths]))
        return Fit(str(chat_model), tokens, data=data, quick=True, **{"card": "T4", "dtype": "float16"} | options)

    return fit


def test_the_plan_is_that_of_the_worst_batch_and_says_what_is_cut(fit):
    request = fit([10] * 197 + [300, 400, 1330], 1000, batch=2)
    plan = result_of(request)
    assert plan.stock == result_of(replace(request, data=None, padded=True)).stock
    assert (plan.tokens, plan.data.worst_batch_lengths, plan.data.limit_tokens) == (1000, (1000, 400), 1000)
    (cut,) = (finding for finding in plan.findings if finding.code == "data-cut-off")
    assert cut.message == "The limit of 1,000 tokens cuts 1 of 200 examples, and 8.2% of all tokens."
    assert cut.remedy == "A length of 300 keeps 99% of the examples whole, and 1,330 keeps all."


@pytest.mark.parametrize(("card", "padded"), [("T4", False), pytest.param("A100-80GB", True, marks=pytest.mark.slow)])
def test_the_card_decides_whether_a_batch_is_worse_with_padding_or_without(card, padded, fit):
    request = fit([50, 60, 5000, 5000], 4096, batch=2, card=card)
    plan = result_of(request)
    both = [result_of(replace(request, data=None, padded=each)).stock.needed_bytes for each in (False, True)]
    assert (plan.data.worst_batch_padded, plan.stock.needed_bytes) == (padded, max(both))


def test_trl_pads_to_a_multiple_of_128_on_an_h100(fit):
    plan = result_of(fit([50, 999], trainer="sft", card="H100"))
    assert (plan.tokens, plan.data.worst_batch_lengths, plan.data.worst_batch_padded) == (1024, (1000,), True)


@pytest.mark.slow
def test_a_last_batch_of_one_is_planned_for_where_it_takes_the_math_kernel(fit):
    plan = result_of(fit([50, 60, 4096], batch=2))
    assert (plan.data.worst_batch_lengths, plan.data.limit_tokens, plan.stock.attention) == ((4096,), None, ("math",))
    assert any("dataloader_drop_last" in finding.remedy for finding in plan.findings)


def test_a_model_without_a_tokenizer_and_a_missing_file_are_refused(fit, chat_model, tmp_path):
    bare = shutil.copytree(chat_model, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    assert failure_of(replace(fit([5]), path=str(bare))).message == "bare has no tokenizer."
    assert failure_of(replace(fit([5]), data=str(tmp_path / "absent.jsonl"))).code == "cannot-open"


def test_a_hub_model_sends_its_tokenizer_and_not_its_weights(fit, chat_model, tmp_path, monkeypatch):
    (shutil.copytree(chat_model, tmp_path / "served") / "model.safetensors").write_bytes(b"weights")
    with serve(tmp_path / "served") as hub:
        point_client_at(hub, tmp_path / "cache", monkeypatch)
        request = replace(fit([400, 1000], batch=2), path="org/tiny")
        assert result_of(request).tokens == 1000
        assert sorted(hub.fetched) == sorted(path.name for path in chat_model.iterdir())
        hub.busy["api"] = [503] * 3
        assert result_of(request).tokens == 1000


def test_the_lengths_are_remembered_until_the_file_or_the_tokenizer_changes(chat_model, tmp_path, write, scanned):
    folder = shutil.copytree(chat_model, tmp_path / "copy")
    path = write([{"messages": [{"role": "user", "content": "abc"}]}])
    assert scanned(path, "plain", folder) is scanned(path, "transformers", folder)
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert scanned(path, "plain", folder).lengths.longer.tolist() == [3]
    write([{"messages": [{"role": "user", "content": "abcd"}]}])
    assert scanned(path, "plain", folder).lengths.longer.tolist() == [4]


def test_a_scan_reports_progress_and_stops_when_it_is_cancelled(chat_model, write, monkeypatch):
    calls, cancelled = [], threading.Event()

    def count_tokens(_, examples, **__):
        calls.append(threading.current_thread())
        assert len(calls) == 1 or cancelled.wait(30)
        return [1] * len(examples)

    monkeypatch.setattr(scanning, "count_tokens", count_tokens)
    job = scanning.scan(write([{"text": "abc"}] * 5000), chat_model, "chat", "plain")
    assert any(status.text.startswith("Tokenising data.jsonl") and "256 examples" in status.text for status in job)
    job.close()
    cancelled.set()
    calls[0].join()
    assert len(calls) <= 2


def test_a_dataset_without_a_full_batch_gets_no_warning_about_one(fit):
    request = fit([50, 60, 70, 8000], batch=2, budget_bytes=2 << 30)
    with_data, without = result_of(request), result_of(replace(request, data=None, tokens=8000, padded=True))
    assert ["quadratic-attention" in [each.code for each in plan.findings] for plan in (with_data, without)] == [
        False,
        True,
    ]


@pytest.mark.slow
def test_advice_keeps_the_users_batch_size_when_the_worst_batch_is_a_smaller_last_one(fit):
    plan = result_of(replace(fit([50, 60, 4096], batch=2), quick=False))
    assert plan.data.worst_batch_lengths == (4096,)
    assert (plan.advice.is_unchanged, plan.advice.needed_bytes) == (True, plan.stock.needed_bytes)
    assert "per_device_train_batch_size=2" in plan.advice.python


@pytest.mark.slow
def test_each_alternative_is_planned_for_the_worst_batch_that_its_own_settings_give(fit):
    """The batches are all padded, until a cut gives many examples the same length."""
    request = fit(range(8000, 8016), batch=4, optimizer="adamw-fused", expandable_segments=True)
    request = replace(request, budget_bytes=result_of(request).tiled.needed_bytes * 3 // 4)
    alternatives = result_of(replace(request, quick=False)).alternatives
    assert any("tokens" in each.settings for each in alternatives)
    for each in alternatives:
        plan = result_of(replace(request, **each.settings))
        footprint = plan.tiled if each.tiled else plan.stock
        assert (footprint.verdict, footprint.needed_bytes) == ("fits", each.needed_bytes)


def test_a_configs_own_dataset_that_cannot_be_counted_leaves_a_plan_for_the_full_length(fit, write):
    data = write([{"dialogue": "A column that only the tool's own prompt format knows."}], "own.jsonl")
    config = write(f"base_model: chat\ndatasets: [{{path: {data.name}, type: my_format}}]", "run.yaml")
    request = replace(fit([5], 256), data=str(data), training_config=str(config))
    plan = result_of(request)
    assert (plan.tokens, plan.data) == (256, None)
    assert any("full length. Line 1 of own.jsonl has the columns 'dialogue'" in each.message for each in plan.findings)
    assert failure_of(replace(request, data=str(shutil.copy(data, data.with_stem("typed"))))).code == "bad-request"
