from dataclasses import replace
from functools import partial

import pytest
import torch
import transformers
from torch.utils.checkpoint import checkpoint

from support.jobs import result_of
from support.steps import METHODS, assert_as_predicted
from weighbridge.engine.api.requests import Measure
from weighbridge.engine.memory import devices
from weighbridge.engine.training.measure import real_step


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen3", {"dtype": "bfloat16", "checkpointing": True}),
        ("qwen3", {"dtype": "bfloat16", **METHODS["QLoRA, prepared"]}),
        ("qwen3", {"dtype": "bfloat16", "float32_weights": True, "checkpointing": True, "optimizer": "adamw-fused"}),
        ("gemma2", {"tokens": 256, "lora_rank": 8, "lora_dropout": 0.1, "optimizer": "adamw-8bit"}),
        ("gpt2", {"batch": 2, "checkpointing": True, "optimizer": "sgd"}),
        ("mixtral", {}),
        ("gemma2", {"tokens": 16}),  # Its peak is where the two gradients of the tied embedding meet.
        ("qwen3", {"accumulation": 3, "eval_batch": 4, "optimizer": "adafactor"}),
        ("qwen3", {"batch": 2, "padded": True, "keep_outputs": True, "attention": "eager", "lora_rank": 8}),
        ("qwen3", {"tokens": 700, "padded": True, "offload": True, "lora_rank": 8}),
        ("qwen3", {"tokens": 256, "attention": "math", "checkpointing": True, "optimizer": "rmsprop"}),
    ],
)
def test_a_real_step_needs_what_was_predicted(family, settings, tiled, small, device):
    step = Measure(small(family), **{"tokens": 128, "dtype": "float32"} | settings, tiled=tiled, device=device)
    assert_as_predicted(result_of(step))


@pytest.mark.usefixtures("each_matmul_route", "fresh_traces")
@pytest.mark.parametrize("family", ["mixtral", "qwen3"])
def test_the_prediction_holds_whichever_library_multiplies_on_this_cpu(family, small):
    """Their peak is in the product for the head's gradient, where oneDNN copies the transposed logits."""
    assert_as_predicted(result_of(Measure(small(family), 128, dtype="float32", tiled=True, device="cpu")))


@pytest.mark.usefixtures("fresh_traces")
def test_the_prediction_holds_when_recomputing_a_layer_runs_its_hooks_again(small, monkeypatch):
    def call(layer, *args, **kwargs):  # As transformers 5.17 checkpoints.
        return checkpoint(partial(torch.nn.Module.__call__, layer, **kwargs), *args, use_reentrant=False)

    monkeypatch.setattr("transformers.models.qwen3.modeling_qwen3.Qwen3DecoderLayer.__call__", call)
    measured = result_of(Measure(small("qwen3"), 512, dtype="float32", lora_rank=8, tiled=False, device="cpu"))
    assert_as_predicted(measured)
    assert [stage.layer for stage in measured.stages if stage.phase == "forward"] == [None, 0, 1, 2, 3, 4]


@pytest.mark.usefixtures("fresh_traces")
@pytest.mark.parametrize("tiled", [False, True])
def test_experts_that_run_in_a_loop_are_predicted_too(tiled, small, monkeypatch):
    """transformers runs them so where torch has no grouped product, and their shapes then depend on the routing."""
    monkeypatch.setattr(transformers.PreTrainedModel, "get_correct_experts_implementation", lambda *_: "eager")
    assert_as_predicted(result_of(Measure(small("mixtral"), 512, dtype="float32", tiled=tiled, device="cpu")))


def test_a_step_that_will_not_fit_waits_to_be_insisted_on_and_running_out_is_a_result(small, monkeypatch):
    def run_out(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(devices, "free_bytes", lambda _: 1 << 20)
    monkeypatch.setattr(real_step, "measure_step", run_out)
    step = Measure(small("qwen3"), 128, device="cpu")
    assert [result_of(replace(step, run_anyway=each)).outcome for each in (False, True)] == ["skipped", "out-of-memory"]
