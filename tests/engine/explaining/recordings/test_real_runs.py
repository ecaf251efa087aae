"""Explains what the recorder wrote about training scripts that really die."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.streams import explained

TESTS = Path(__file__).parents[3]
slow = pytest.mark.slow


def run(folder, fault):
    if sys.platform != "linux":
        pytest.skip("only Linux enforces RLIMIT_AS")
    subprocess.run(
        [sys.executable, "-P", TESTS / "support/dying_run.py", folder, fault], capture_output=True, check=False
    )
    return explained(folder)


@pytest.mark.parametrize(
    ("fault", "code", "facts"),
    [
        ("long-batch", "oom-long-batch", ("at step 30", "2 × 20,000", "dying_run.py")),
        ("nan-gradient", "run-not-finite", ("at step 30, in the gradient of 1.bias", "step-20.pt")),
        pytest.param("leak", "oom-leak", ("MiB a step",), marks=slow),
        pytest.param("evaluation", "oom-in-evaluation", ("after step 20", "200 × 256"), marks=slow),
        pytest.param("never-fitted", "oom-never-fitted", ("at step 1,",), marks=slow),
        pytest.param("nan-loss", "run-not-finite", ("at step 30, in the loss", "step-20.pt"), marks=slow),
        pytest.param("killed", "run-killed", ("at step 30, in the forward pass", "step was 29"), marks=slow),
    ],
)
def test_a_real_death_has_one_finding(tmp_path, fault, code, facts):
    (finding,) = run(tmp_path, fault)[0].findings
    assert (finding.severity, finding.code) == ("error", code)
    assert all(fact in finding.message for fact in facts), finding.message


@pytest.mark.parametrize("fault", ["none", pytest.param("scaler", marks=slow)])
def test_a_healthy_run_with_varied_lengths_has_none(tmp_path, fault):
    result, (steps,) = run(tmp_path, fault)
    assert (result.findings, result.run.status, steps.step) == ((), "finished", tuple(range(1, 61)))
    assert (None in steps.gradient_norm) == (fault == "scaler")


def test_a_recording_of_version_1_still_opens():
    result, (steps,) = explained(TESTS / "data/recording-1.wbrec.jsonl")
    assert ([finding.code for finding in result.findings], len(steps.step)) == (["oom-long-batch"], 72)
    assert steps.loss[-1] < steps.loss[0] and set(steps.peaks) == {"forward", "backward", "optimizer", "evaluation"}
