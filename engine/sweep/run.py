"""Runs a sweep: measures a kernel's peak memory and time, untiled and at each chunk size."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import OutOfMemory
from weighbridge.engine.api.events import Job, PointMeasured, Status, SweepPlanned
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import DEFAULT_SHAPES, Sweep
from weighbridge.engine.api.results.checkpoints import Hyperparameters
from weighbridge.engine.api.results.sweep import SweepPoint, SweepReport, SweepSetup
from weighbridge.engine.memory import devices, spill
from weighbridge.engine.util.units import format_size

from .loss import LossWorkload
from .meter import PointMeter
from .mlp import MlpWorkload
from .recommend import layer_mismatch_note, recommend
from .setup import apply_overrides, chunk_sizes, make_setup
from .workload import Workload

_WORKLOADS: dict[str, type[Workload]] = {"mlp": MlpWorkload, "loss": LossWorkload}


def run_sweep(request: Sweep, model: Hyperparameters = DEFAULT_SHAPES) -> Job[SweepReport]:
    """Measure the requested kernel at the model's shapes, or at those the request sets, and recommend a chunk size."""
    model = apply_overrides(model, request)
    workload = _WORKLOADS[request.kernel](make_setup(request, model))
    setup = replace(workload.setup, auto_chunk_tokens=min(workload.auto_chunk_tokens, request.tokens))
    chunks = chunk_sizes(request, setup)
    yield SweepPlanned(setup, tuple(chunks))
    try:
        baseline, *tiled = yield from _measure(workload, chunks, request.repeats)
    finally:
        del workload
        devices.release_unused_memory()
    recommendation = recommend(request.kernel, baseline, tiled, request.budget_bytes, setup.auto_chunk_tokens)
    findings = tuple(_findings(setup, model, [baseline, *tiled]))
    return SweepReport(setup, baseline, tuple(tiled), request.budget_bytes, recommendation, findings)


def _measure(workload: Workload, chunks: list[int], rounds: int) -> Job[list[SweepPoint]]:
    """Measure the untiled pass and each chunk size once per round, so that a drift in speed affects all alike."""
    _allocate(workload)
    meters = [PointMeter(workload, chunk_tokens) for chunk_tokens in (None, *chunks)]
    for step, (round_number, meter) in enumerate(itertools.product(range(1, rounds + 1), meters), start=1):
        label = f"chunk {meter.point.chunk_tokens:,}" if meter.point.chunk_tokens else "untiled"
        yield Status(f"{label}, round {round_number}/{rounds}")
        yield PointMeasured((yield from meter.measure()), step, rounds * len(meters))
    return [meter.point for meter in meters]


def _allocate(workload: Workload) -> None:
    if workload.resident_bytes < devices.free_bytes(workload.device):
        with devices.suppress_out_of_memory():
            workload.allocate()
            return
    raise OutOfMemory(
        f"The sweep's weights and inputs alone take {format_size(workload.resident_bytes)}, "
        f"which is more than the free memory on {workload.device}.",
        remedy="Use fewer tokens, or free some memory.",
    )


def _findings(setup: SweepSetup, model: Hyperparameters, points: Sequence[SweepPoint]) -> Iterator[Finding]:
    """Yield a finding if GPU memory spilled into RAM, and one if the measured layer differs from the model's."""
    reserved_bytes = max(point.reserved_bytes or 0 for point in points)
    if spilled_bytes := devices.spilled_bytes(torch.device(setup.device.id), reserved_bytes):
        yield spill.warning(spilled_bytes)
    if difference := layer_mismatch_note(setup.kernel, model):
        yield Finding("note", Code.ASSUMED_SHAPES, None, difference, "Treat the figures as approximate for this model.")
