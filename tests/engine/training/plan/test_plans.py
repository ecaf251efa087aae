from dataclasses import replace

import pytest

from support.jobs import events_of, failure_of, result_of
from support.steps import LLAMA_70B, METHODS, planned
from weighbridge.engine.api.events import LengthTraced, PlanReady
from weighbridge.engine.api.requests import Fit, Measure
from weighbridge.engine.training.plan import limits

GIB = 1 << 30


def test_a_70b_model_is_planned_from_its_config_for_a_gpu_that_is_not_here(llama_70b):
    plan = result_of(llama_70b)
    count, stock = 70_553_706_496, plan.stock  # As published for Llama 3 70B.
    assert (plan.parameters, plan.trained_parameters, plan.device) == (count, count, "cuda")
    # Weights, gradients, two moments, and the square roots that torch takes of one of them all at once.
    expected = (2 * count, 2 * count, 6 * count)
    assert (stock.weights_bytes, stock.gradients_bytes, stock.optimizer_bytes) == pytest.approx(expected, rel=1e-4)
    sharded = result_of(replace(llama_70b, gpus=8, sharding="fsdp")).stock
    assert sharded.weights_bytes == pytest.approx(2 * count / 8, rel=1e-4)
    replicated = result_of(replace(llama_70b, gpus=8)).stock  # DDP's buckets hold a second copy of the gradients.
    assert replicated.total_bytes - stock.total_bytes == pytest.approx(2 * count, rel=1e-3)


def test_the_logits_are_the_stock_peak_and_the_longest_length_is_the_last_that_fits():
    config = {"model_type": "llama", **LLAMA_70B, "num_hidden_layers": 4}
    settings = {"dtype": "bfloat16", "checkpointing": True, "budget_bytes": 24 * GIB, "expandable_segments": True}
    planner, stock = planned(config, 8192, card="H100", **METHODS["QLoRA"], **settings)
    tiled = replace(stock, tiled=True)
    assert planner.footprint(stock).logits_bytes == pytest.approx(3 * 4 * 8192 * 128256, rel=0.01)  # Three in float32.
    longest = limits.longest_tokens(planner, tiled)
    assert longest > limits.longest_tokens(planner, stock) > 8192
    for tokens, fits in ((longest, True), (round(1.02 * longest), False)):
        assert (planner.footprint(replace(tiled, tokens=tokens)).needed_bytes <= 24 * GIB) is fits


@pytest.mark.slow
def test_each_smaller_budget_takes_the_next_least_recomputation_and_its_python_runs(small):
    request = Fit(small("qwen3"), 2048, batch=2, dtype="float32", lora_rank=8, device="cpu", budget_bytes=GIB)
    seen = []
    while advice := result_of(request).advice:
        seen.append((advice.tiled, advice.checkpointing, advice.batch))
        request, last = replace(request, budget_bytes=advice.needed_bytes - 1), advice
    assert list(dict.fromkeys(seen)) == [(False, False, 2), (True, False, 2), (True, True, 2), (True, True, 1)]
    assert [each.code for each in result_of(request).findings] == ["does-not-fit"]
    exec(last.python, pasted := {})
    assert pasted["model"].is_gradient_checkpointing and pasted["arguments"].gradient_accumulation_steps == 2


def test_the_plan_comes_before_its_curve(small):
    events = [
        e
        for e in events_of(Fit(small("qwen3"), 300, device="cuda", curve=True, quick=True))
        if isinstance(e, PlanReady | LengthTraced)
    ]
    assert isinstance(events[0], PlanReady)
    assert sorted({event.tokens for event in events[1:]}) == [32, 64, 128, 256, 384, 512]


def test_what_a_plan_would_otherwise_hide_is_said(small):
    assert [each.code for each in result_of(Fit(small("mixtral"), 64, **METHODS["QLoRA"])).findings] == [
        "hardly-packed"
    ]
    assert "1,024 positions" in failure_of(Measure(small("gpt2"), 2048)).message
