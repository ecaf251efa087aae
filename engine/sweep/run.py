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
    """Sweep the MLP or the loss at the model's shapes, or at those that the request sets."""
    model = apply_overrides(model, request)
    setup, difference = make_setup(request, model), layer_mismatch_note(request.kernel, model)
    return (yield from sweep_workload(request, _WORKLOADS[request.kernel](setup), difference))


def sweep_workload(request: Sweep, workload: Workload, difference: str | None) -> Job[SweepReport]:
    """Measure the workload and recommend a chunk size. `difference` says how it differs from the model's layer."""
    setup = replace(workload.setup, auto_chunk_tokens=min(workload.auto_chunk_tokens, request.tokens))
    chunks = chunk_sizes(request, setup)
    yield SweepPlanned(setup, tuple(chunks))
    try:
        baseline, *tiled = yield from _measure(workload, chunks, request.repeats)
    finally:
        del workload
        devices.release_unused_memory()
    recommendation = recommend(
        request.kernel, baseline, tiled, request.budget_bytes, setup.auto_chunk_tokens, offload=setup.offload
    )
    findings = tuple(_findings(setup, difference, [baseline, *tiled]))
    return SweepReport(setup, baseline, tuple(tiled), request.budget_bytes, recommendation, findings)


def _measure(workload: Workload, chunks: list[int], rounds: int) -> Job[list[SweepPoint]]:
    """Measure the untiled pass and each chunk size once per round, so that a drift in speed affects all alike."""
    yield from workload.prepare(chunks)
    yield Status("Making random weights")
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


def _findings(setup: SweepSetup, difference: str | None, points: Sequence[SweepPoint]) -> Iterator[Finding]:
    """Yield findings for GPU memory that spilled, a `difference` from the model's layer, and useless offloading."""
    reserved_bytes = max(point.reserved_bytes or 0 for point in points)
    if spilled_bytes := devices.spilled_bytes(torch.device(setup.device.id), reserved_bytes):
        yield spill.warning(spilled_bytes)
    if difference:
        yield Finding("note", Code.ASSUMED_SHAPES, None, difference, "Treat the figures as approximate for this model.")
    if setup.offload and not setup.device.id.startswith("cuda"):
        message = "Offloading saves nothing on a CPU or a Mac, where the host's memory is also the device's."
        yield Finding("note", Code.NOT_MODELLED, None, message, "Sweep on a GPU that has memory of its own.")
