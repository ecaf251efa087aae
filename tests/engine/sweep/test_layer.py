from dataclasses import replace

import pytest

from support.architectures import config_of
from support.jobs import failure_of, result_of
from support.models import tiny_lm
from weighbridge.engine.api.requests import Sweep
from weighbridge.engine.layer_sweep.layer_config import shortened
from weighbridge.engine.memory import devices

pytestmark = pytest.mark.usefixtures("fast_garbage_collection", "untimed")

LAYERS = Sweep(256, kernel="layer", dtype="float32", device="cpu", chunks_tokens=(64, 256), repeats=1)
LLAMA = replace(LAYERS, hidden=128, intermediate=512)


def saved_config(folder, family, **settings):
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 7}
    tiny_lm(family, **sizes | settings).config.save_pretrained(folder)
    return str(folder)


def assert_predicted(report):
    points = (report.baseline, *report.points)
    assert [point.peak_bytes for point in points] == pytest.approx([point.predicted_bytes for point in points], rel=0.1)
    assert report.points[0].peak_bytes < min(report.points[1].peak_bytes, report.baseline.peak_bytes)


@pytest.mark.parametrize("trained", [False, True])
def test_without_a_model_a_llamas_peaks_are_those_predicted(trained, device):
    report = result_of(replace(LLAMA, trained=trained, device=device))
    assert_predicted(report)
    assert (report.setup.architecture, report.setup.layers, report.findings) == ("llama", 2, ())
    assert report.recommended.python == f"patch(model, mlp_chunk_tokens={report.recommended.chunk_tokens})"


@pytest.mark.parametrize(
    ("family", "settings", "layers"),
    [("gemma3_text", {"sliding_window": 32}, 3), ("qwen3_moe", {"moe_intermediate_size": 512}, 2)],
)
def test_a_models_own_layers_have_the_predicted_peaks(family, settings, layers, tmp_path):
    report = result_of(replace(LAYERS, path=saved_config(tmp_path, family, **settings)))
    assert_predicted(report)
    assert (report.setup.architecture, report.setup.layers) == (family, layers)


@pytest.mark.parametrize("kind", ["gemma3", "gemma4", "qwen3_next"])
def test_a_shortened_model_keeps_every_type_of_layer(kind):
    config = config_of(kind)
    short, layers = shortened(config)
    assert set(short["layer_types"]) == set(config.get("text_config", config)["layer_types"])
    assert short["num_hidden_layers"] == layers <= 5 and short["vocab_size"] < 100


def test_experts_that_begin_at_a_later_layer_are_reached():
    config = config_of("deepseek_v3")
    assert shortened(config)[1] == config["first_k_dense_replace"] + 1


def test_offloading_is_in_the_python_and_is_said_to_save_nothing_on_a_cpu():
    report = result_of(replace(LLAMA, offload=True))
    assert_predicted(report)
    assert report.recommended.python.endswith(", offload=True)")
    assert "saves nothing on a CPU" in report.findings[0].message


def test_a_model_without_a_config_is_swept_as_a_llama_with_a_note(model):
    (model / "config.json").unlink()
    report = result_of(replace(LAYERS, path=str(model), tokens=16, chunks_tokens=(8,)))
    assert (report.setup.hidden, report.findings[0].code) == (384, "assumed-shapes")


def test_layers_that_would_get_the_worker_killed_are_marked_without_being_tried(monkeypatch):
    monkeypatch.setattr(devices, "free_bytes", lambda _: 5 << 20)
    report = result_of(LLAMA)
    assert report.baseline.out_of_memory and report.recommended.chunk_tokens == 64


def test_layers_whose_weights_cannot_fit_are_refused():
    request = replace(LLAMA, tokens=8, chunks_tokens=(8,), hidden=2**17, intermediate=2**21)
    assert failure_of(request).code == "out-of-memory"


def test_requests_that_cannot_be_met_are_refused(tmp_path):
    path = saved_config(tmp_path, "gpt2", n_positions=64)
    assert "--kernel layer" in failure_of(Sweep(64, offload=True)).remedy
    assert "--hidden" in failure_of(replace(LAYERS, path=path, hidden=64)).message
    assert "64 positions" in failure_of(replace(LAYERS, path=path)).message
