"""Trainer and TRL. The expected values are those that the trainers logged."""

from types import SimpleNamespace

import pytest

from support.recorder import run_scenarios, stream
from weighbridge.engine.api.options import options_of
from weighbridge.engine.api.requests import Fit


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainers")
    logged = run_scenarios("trainers.py", folder, "full", "resumed", "lora", "autocast")
    return SimpleNamespace(folder=folder, logged=logged, stream=lambda name: stream(folder / name))


def assert_matches_log(recorded, logged, first=0):
    assert recorded.column("step") == logged["step"][first:]
    assert recorded.column("loss") == pytest.approx(logged["loss"][first:], rel=1e-4)
    assert recorded.column("gradient_norm") == pytest.approx(logged["grad_norm"][first:], rel=1e-4)


@pytest.mark.parametrize(("name", "first"), [("full", 0), ("lora", 0), ("resumed", 2)])
def test_steps_are_those_that_trainer_logs(runs, name, first):
    assert_matches_log(runs.stream(name), runs.logged[name], first)
    assert set(runs.stream(name).column("tokens")) == {2 * 2 * 13}


def test_each_evaluation_and_checkpoint_is_one_interlude(runs):
    assert runs.stream("full").fields("interlude", "step", "phase", "batch", "path") == [
        (step, *rest)
        for step in (2, 4)
        for rest in (("evaluation", [3, 13], None), ("saving", None, str(runs.folder / f"out/checkpoint-{step}")))
    ]
    assert runs.stream("autocast").fields("interlude", "step", "path") == [(1, str(runs.folder / "saved"))]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("full", {"trainer": "transformers", "accumulation": 2, "eval_batch": 3, "padded": True, "dtype": "float32"}),
        ("lora", {"lora_rank": 4, "lora_targets": ["q_proj"], "checkpointing": True, "optimizer": "adamw-fused"}),
        ("autocast", {"trainer": "plain", "dtype": "bfloat16", "float32_weights": True, "autocast": True}),
    ],
)
def test_settings_are_fields_of_fit(runs, name, expected):
    settings = runs.stream(name).of("settings")[-1]
    assert expected.items() <= settings["fit"].items() and settings["fit"].keys() <= options_of(Fit).keys()
    assert settings["model_config"]["hidden_size"] == 32 and settings["is_tiled"] == (name == "lora")


def test_the_output_folder_is_absolute(runs):
    assert runs.stream("full").of("settings")[-1]["output_folder"] == str(runs.folder / "out")


@pytest.mark.slow
def test_trl_is_recorded_without_its_text(tmp_path):
    pytest.importorskip("trl")
    for name, logged in run_scenarios("trainers.py", tmp_path, "sft", "dpo").items():
        recorded = stream(tmp_path / name)
        assert_matches_log(recorded, logged)
        assert recorded.of("settings")[-1]["fit"]["trainer"] == name and all(recorded.column("tokens"))
        assert not [each for each in recorded.of("interlude") if each["phase"] == "evaluation"]
        assert "zebra" not in str(recorded)
