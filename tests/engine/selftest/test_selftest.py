import math
from dataclasses import replace

import pytest
import torch

from support.jobs import returned
from weighbridge.engine import jobs
from weighbridge.engine.api.events import DeviceMemory, MemorySample, StepsDone
from weighbridge.engine.api.requests import Selftest
from weighbridge.engine.api.results.machine import Device
from weighbridge.engine.jobs.workspace import Workspace
from weighbridge.engine.kernels.ops import torch_ops
from weighbridge.engine.memory.monitor import MemoryMonitor
from weighbridge.engine.selftest import checks, gradients, memory_readings
from weighbridge.engine.selftest.report import make_report
from weighbridge.engine.selftest.run import all_checks
from weighbridge.engine.sweep.meter import PointMeter
from weighbridge.engine.training.plan.planner import Planner

pytestmark = pytest.mark.usefixtures("fast_garbage_collection")

CPU = torch.device("cpu")
MIB = 1 << 20
CHECKS = {check.name: check for check in all_checks(CPU)}


def run(name):
    return returned(checks.run(CHECKS[name]))


def findings_of(*results):
    return [each for each in make_report(Device("cpu", "A CPU"), results).findings if each.code != "gpu-unused"]


@pytest.mark.parametrize("name", [name for name in CHECKS if "QLoRA" in name])
def test_the_checks_of_a_four_bit_model_pass(name):
    result = run(name)
    assert result.outcome == "passed", result


@pytest.mark.parametrize("factor", [1.001, math.nan])
@pytest.mark.parametrize("name", ["MLP gradients", "patch gradients, LoRA"])
def test_an_mlp_kernel_with_a_slightly_wrong_gradient_fails(name, factor, monkeypatch):
    right = torch_ops.gate_backward
    monkeypatch.setattr(torch_ops, "gate_backward", lambda g, u, grad, act: right(g, u, grad.mul_(factor), act))
    result = run(name)
    assert result.reason.startswith("out of the allowed range: error in float32")
    (finding,) = findings_of(result)
    assert (finding.severity, finding.code) == ("error", "selftest-failed")
    assert name in finding.message


def test_a_loss_kernel_that_is_wrong_only_in_bfloat16_fails_there(monkeypatch):
    right = gradients.linear_cross_entropy

    def wrong(x, *arguments, **options):
        return right(x * 1.05 if x.dtype == torch.bfloat16 else x, *arguments, **options)

    monkeypatch.setattr(gradients, "linear_cross_entropy", wrong)
    assert [figure.name for figure in run("Loss gradients").figures if figure.fails] == ["error in bfloat16"]


def test_a_kernel_that_saves_no_memory_fails(monkeypatch):
    monkeypatch.setattr("weighbridge.engine.sweep.mlp.tile_mlp", lambda mlp, _: mlp)
    assert run("MLP memory and speed").outcome == "failed"


def test_a_slow_kernel_is_reported_and_passes(monkeypatch):
    def seconds(meter, _):
        yield
        return 100.0 if meter.point.chunk_tokens else 1.0

    monkeypatch.setattr(PointMeter, "_time_round", seconds)
    result = run("MLP memory and speed")
    assert result.outcome == "passed"
    assert [(each.value, each.reference) for each in result.figures if each.unit == "seconds"] == [(100, 1)]


def test_a_prediction_that_is_a_tenth_low_fails(monkeypatch):
    right = Planner.footprint

    def low(*arguments):
        footprint = right(*arguments)
        return replace(footprint, total_bytes=footprint.total_bytes * 9 // 10)

    monkeypatch.setattr(Planner, "footprint", low)
    assert [figure.name for figure in run("Prediction, full, stock").figures if figure.fails] == ["total"]


@pytest.mark.parametrize(
    ("used_mib", "outcome"),
    [([900, 2000, 900, 1156], "passed"), ([900] * 10, "failed"), ([None] * 2, "skipped")],
    ids=["disturbed once by another program", "stuck", "withheld"],
)
def test_a_drivers_reading_must_follow_the_allocator(used_mib, outcome, monkeypatch):
    samples = (
        MemorySample(0, (DeviceMemory("GPU 0", "H100", "cpu", used and used * MIB, None, 0, n % 2 * 256 * MIB),))
        for n, used in enumerate(used_mib)
    )
    monkeypatch.setattr(MemoryMonitor, "sample", lambda _: next(samples))
    monkeypatch.setattr(memory_readings, "_allocate_block", lambda _: None)
    assert run("Live reading, RAM").outcome == outcome


def raising(error):
    def call():
        raise error

    return checks.Check("A check", checks.as_job(call))


@pytest.mark.parametrize(
    ("check", "outcome", "reason"),
    [
        (replace(CHECKS["Peak reading"], packages=("torch", "no_such")), "skipped", "does not have no_such"),
        (raising(torch.OutOfMemoryError()), "skipped", "too little free memory"),
        (CHECKS["Triton"], "skipped", "only on CUDA"),
        (raising(RuntimeError("CUDA error: illegal address")), "failed", "RuntimeError: CUDA error: illegal address"),
    ],
)
def test_a_check_that_cannot_finish_says_why(check, outcome, reason):
    (finding,) = findings_of(result := returned(checks.run(check)))
    assert result.outcome == outcome
    assert finding.severity == {"skipped": "note", "failed": "error"}[outcome]
    assert reason in finding.message


def test_progress_names_each_check_and_the_job_can_be_closed_midway():
    job = jobs.run(Selftest("cpu"), Workspace())
    counted = (event for event in job if isinstance(event, StepsDone))
    assert [next(counted), next(counted)] == [StepsDone(name, n, len(CHECKS)) for n, name in enumerate([*CHECKS][:2])]
    job.close()
    assert run("Peak reading").outcome == "passed"
