"""Bare loops. The expected values are those that each script measured for itself."""

import math
from types import SimpleNamespace

import pytest
import torch

from support.recorder import run_scenarios, stream

MIB = 1 << 20
HEALTHY = ["plain", "clipped", "accumulated", "accumulated_undivided", "checkpointed", "reentrant", "eval_mode"]
HEALTHY += ["two_optimizers", "closure", "interludes", "caught_out_of_memory", "lazy", "built_before_recording"]
SCALED = ["scaled", "scaled_fused", "scaled_clipped"]


@pytest.fixture(scope="module")
def children():
    return {}


@pytest.fixture
def loops(device, children, tmp_path_factory):
    """One child for each device runs all the loops."""
    if device not in children:
        folder = tmp_path_factory.mktemp("loops")
        measured = run_scenarios("loops.py", folder, device, "recorded")
        children[device] = SimpleNamespace(folder=folder, measured=measured, stream=lambda name: stream(folder / name))
    return children[device]


@pytest.mark.parametrize("name", HEALTHY)
def test_each_step_has_its_loss_and_its_gradient_norm_before_clipping(loops, name):
    recorded, measured = loops.stream(name), loops.measured[name]
    assert recorded.column("step") == [1, 2, 3, 4]
    assert recorded.column("loss") == pytest.approx(measured["losses"], rel=1e-5)
    assert recorded.column("gradient_norm") == pytest.approx(measured["norms"], rel=1e-5)
    assert all(set(peaks) == {"forward", "backward", "optimizer"} for peaks in recorded.column("peaks"))
    assert not recorded.of("not_finite") and recorded.fields("end", "reason") == [("finished",)]


def test_weights_and_random_state_are_those_of_an_unrecorded_run(loops, device, tmp_path):
    for name, plain in run_scenarios("loops.py", tmp_path, device, "plain", *HEALTHY, *SCALED).items():
        assert plain["weights"] == loops.measured[name]["weights"], name


def test_accumulated_batches_add_their_tokens_and_keep_the_largest_shape(loops):
    recorded = loops.stream("accumulated")
    assert set(recorded.column("tokens")) == {2 * (8 + 9 + 10)} and recorded.column("batch")[0] == [2, 10]
    assert recorded.of("settings")[-1]["fit"]["accumulation"] == 3


@pytest.mark.parametrize("name", SCALED)
def test_a_step_that_gradscaler_skips_is_normal_and_its_factor_is_removed(loops, name):
    recorded, measured = loops.stream(name), loops.measured[name]
    assert recorded.column("is_skipped") == [None, True, None, None] and not recorded.of("not_finite")
    assert recorded.column("loss") == pytest.approx(measured["losses"])
    assert list(map(float, recorded.column("gradient_norm"))) == pytest.approx(measured["norms"], rel=1e-5)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("bad_loss", (3, "loss", None)),
        ("bad_gradient", (3, "gradient", "middle.weight")),
        ("bad_update", (3, "weight", "middle.weight")),
        ("bad_frozen_weight", (1, "weight", "middle.bias")),
        ("large_bad_update", (3, "weight", "embed.weight")),
        ("large_bad_weight_saved", (2, "weight", "spare")),
        ("scaled_bad_loss", (4, "loss", None)),
    ],
)
def test_the_first_nan_is_traced_to_its_origin(loops, name, expected):
    assert loops.stream(name).fields("not_finite", "step", "origin", "parameter") == [expected]


def test_evaluations_and_saves_are_told_from_training_and_from_a_teacher(loops):
    recorded = loops.stream("interludes")
    assert recorded.fields("interlude", "step", "phase", "batch", "path") == [
        (2, "evaluation", [2, 20], None),
        (2, "saving", None, str(loops.folder / "model.pt")),
        (3, "evaluation", [2, 6], None),
    ]
    assert recorded.column("tokens") == [16] * 4


def test_a_peak_is_charged_to_its_own_phase_in_every_step(loops):
    for peaks in loops.stream("peak_in_backward").column("peaks"):
        assert peaks["backward"] - peaks["forward"] == pytest.approx(128 * MIB, rel=0.1)
        assert peaks["optimizer"] < peaks["backward"] - 100 * MIB
    assert (loops.measured["peak_in_backward"]["script_peak"] or math.inf) >= 128 * MIB


def test_running_out_of_memory_is_recorded_although_the_script_catches_it(loops):
    (failure,) = loops.stream("caught_out_of_memory").of("failure")
    assert (failure["step"], failure["phase"], failure["batch"]) == (3, "forward", [2, 40])
    assert failure["is_out_of_memory"] and "tried to allocate" in failure["message"].lower()
    assert "loops.py:" in failure["location"]
    weights = loops.measured["caught_out_of_memory"]["weight_bytes"]
    assert failure["held"]["weights"] == weights
    assert failure["held"]["optimizer"] == pytest.approx(2 * weights, rel=0.01)  # AdamW's two moments.


def test_the_recorder_neither_grows_nor_keeps_the_model_alive(loops):
    measured = loops.measured["long_run"]
    assert measured["growth"] < 300 * 50 and measured["survivors"] == 0  # Under 50 bytes a step: less than a record.


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_step_never_waits_for_the_gpu(tmp_path):
    assert run_scenarios("no_waiting.py", tmp_path) == "done"
    assert len(stream(tmp_path / "run").of("step")) == 5


@pytest.mark.slow
def test_compiled_code_is_recorded_and_compiles_to_the_same_graphs(device, tmp_path):
    names = ("compiled_model", "compiled_step")
    recorded, plain = (run_scenarios("loops.py", tmp_path, device, mode, *names) for mode in ("recorded", "plain"))
    assert recorded == plain
    for name in names:
        assert stream(tmp_path / name).column("loss") == pytest.approx(plain[name]["losses"])
