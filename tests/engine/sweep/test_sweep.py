import json
from dataclasses import replace

import pytest
import torch

from support.jobs import events_of, failure_of, result_of
from weighbridge.engine.api.events import Phase, PointMeasured
from weighbridge.engine.api.requests import Sweep
from weighbridge.engine.memory import devices
from weighbridge.engine.sweep.mlp import MlpWorkload

pytestmark = pytest.mark.usefixtures("fast_garbage_collection")

SMALL = Sweep(2048, hidden=128, intermediate=512, dtype="float32", device="cpu", chunks_tokens=(64, 512), repeats=1)


@pytest.mark.usefixtures("each_usable_matmul_route", "untimed")
@pytest.mark.parametrize("kernel", ["mlp", "loss"])
@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_measured_peaks_are_those_predicted(kernel, trained, dtype, device):
    report = result_of(
        replace(
            SMALL,
            kernel=kernel,
            hidden=320,
            intermediate=1280,
            vocabulary=3000,
            trained=trained,
            dtype=dtype,
            device=device,
        )
    )
    exact = [*report.points, *([report.baseline] if dtype == "float32" else [])]
    assert [point.peak_bytes for point in exact] == pytest.approx([point.predicted_bytes for point in exact], rel=0.1)
    assert report.points[0].peak_bytes < report.points[1].peak_bytes < report.baseline.peak_bytes


def test_points_are_measured_in_interleaved_rounds_with_their_phases():
    events = events_of(replace(SMALL, repeats=3))
    assert [e.point.chunk_tokens for e in events if isinstance(e, PointMeasured)] == [None, 64, 512] * 3
    assert [event.name for event in events if isinstance(event, Phase)][:4] == ["forward", "backward"] * 2
    assert all(0 < point.seconds_min <= point.seconds <= point.seconds_max for point in events[-1].result.points)


@pytest.mark.parametrize("remove", ["*.safetensors*", "config.json"])
def test_shapes_come_from_the_config_or_else_from_the_weights(remove, model):
    for path in model.glob(remove):
        path.unlink()
    report = result_of(Sweep(100, str(model), repeats=1))
    assert (report.setup.hidden, report.setup.intermediate, report.setup.dtype) == (384, 1536, "bfloat16")
    assert [point.chunk_tokens for point in report.points] == [16, 32, 64, 100]


def test_a_model_with_no_gate_is_swept_at_its_own_widths_with_a_note(tmp_path):
    from transformers import GPT2Config, GPT2LMHeadModel

    GPT2LMHeadModel(GPT2Config(n_embd=24, n_layer=1, n_head=2)).save_pretrained(tmp_path)
    report = result_of(Sweep(64, str(tmp_path), repeats=1))
    assert (report.setup.intermediate, report.setup.activation, report.setup.dtype) == (96, "gelu_tanh", "float32")
    assert "has no gate" in report.findings[0].message


def test_the_loss_is_swept_at_the_models_vocabulary(model):
    report = result_of(Sweep(256, str(model), kernel="loss", repeats=1))
    config = json.loads((model / "config.json").read_text())
    assert (report.setup.hidden, report.setup.vocabulary) == (config["hidden_size"], config["vocab_size"])
    assert report.recommended.python == f"patch(model, loss_chunk_tokens={report.recommended.chunk_tokens})"


def test_an_adapter_has_no_shapes_to_sweep(sample):
    assert "--hidden" in failure_of(Sweep(64, str(sample / "adapter-sound"))).remedy


def test_a_point_that_the_allocator_refuses_is_marked_and_the_sweep_goes_on(monkeypatch, device):
    forward = MlpWorkload.forward

    def greedy(workload, chunk_tokens):
        return forward(workload, chunk_tokens) if chunk_tokens == 512 else lambda: torch.empty(1 << 56, device=device)

    monkeypatch.setattr(MlpWorkload, "forward", greedy)
    report = result_of(replace(SMALL, device=device))
    assert [point.out_of_memory for point in (report.baseline, *report.points)] == [True, True, False]
    assert report.recommended.chunk_tokens == 512


def test_a_point_that_would_get_the_worker_killed_is_marked_without_being_tried(monkeypatch):
    monkeypatch.setattr(devices, "free_bytes", lambda _: 15 << 20)
    report = result_of(SMALL)
    assert (report.baseline.out_of_memory, report.baseline.peak_bytes) == (True, None)
    assert all(point.peak_bytes for point in report.points)


def test_inputs_that_cannot_fit_are_refused():
    assert failure_of(replace(SMALL, tokens=2**30, hidden=2**16)).code == "out-of-memory"
