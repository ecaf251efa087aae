"""Measures a kernel's peak memory and time, untiled and at a range of chunk sizes."""

import itertools
import math
from dataclasses import replace

import torch

from ..checkpoints import hyperparameters
from ..checkpoints.folder import open_checkpoint
from ..checkpoints.json_files import read_object
from ..checkpoints.layout import MODEL_CONFIG
from ..errors import BadRequest, OutOfMemory, PartMissing
from ..events import Job, PointMeasured, Status, SweepPlanned
from ..findings import Finding
from ..kernels.chunks import auto_tokens
from ..memory import devices
from ..recommend import mlp_caveat, recommend
from ..requests import DEFAULT_HIDDEN, DEFAULT_INTERMEDIATE, Sweep
from ..results import Hyperparameters, SweepPoint, SweepReport, SweepSetup
from ..sources import locate
from ..units import format_size
from .sweep_meter import Meter
from .sweep_mlp import MlpSubject
from .workspace import Workspace

_MOST_POINTS = 8
_SMALLEST_CHUNK_TOKENS = 32


def sweep(request: Sweep, _: Workspace) -> Job[SweepReport]:
    model = yield from _model_shapes(request)
    setup = _set_up(request, model)
    chunks = sorted({min(chunk, setup.tokens) for chunk in request.chunks_tokens} or default_chunks(setup))
    yield SweepPlanned(setup, tuple(chunks))
    device = torch.device(setup.device.id)
    try:
        baseline, *tiled = yield from _measure(MlpSubject(setup), device, chunks, request.repeats)
    finally:
        devices.release()
    caveat = mlp_caveat(model)
    notes = (Finding("note", "assumed-shapes", None, caveat, "Take the figures as a guide."),) if caveat else ()
    advice = recommend(baseline, tiled, request.budget_bytes)
    return SweepReport(setup, baseline, tuple(tiled), request.budget_bytes, advice, notes)


def default_chunks(setup: SweepSetup) -> set[int]:
    """Powers of two up to all the tokens in one chunk. Of a long range, those around the automatic choice."""
    powers = [1 << n for n in range(setup.tokens.bit_length())]
    smallest = min(_SMALLEST_CHUNK_TOKENS, max(1, setup.tokens // 8))
    chunks = {chunk for chunk in (*powers, setup.tokens) if chunk >= smallest}
    nearest_first = sorted(chunks, key=lambda chunk: abs(math.log2(chunk / setup.auto_chunk_tokens) - 0.5))
    return set(nearest_first[:_MOST_POINTS])


def _set_up(request: Sweep, model: Hyperparameters) -> SweepSetup:
    hidden, intermediate = model.hidden, model.intermediate
    if not hidden or not intermediate:
        raise BadRequest(
            f"The widths of the MLP could not be found in {request.path}.",
            file=request.path,
            remedy="Give a model with a config.json (for an adapter, its base), or --hidden and --intermediate.",
        )
    device, dtype = devices.choose(request.device), model.dtype or "bfloat16"
    auto = auto_tokens(hidden * intermediate, getattr(torch, dtype), torch.device(device.id).type)
    return SweepSetup(
        kernel="mlp",
        tokens=request.tokens,
        hidden=hidden,
        intermediate=intermediate,
        activation=model.activation or "silu",
        dtype=dtype,
        trained=request.trained,
        device=device,
        auto_chunk_tokens=min(auto, request.tokens),
    )


def _model_shapes(request: Sweep) -> Job[Hyperparameters]:
    """The model's, under what was typed. A config is enough, so the weights need not be downloaded."""
    model = Hyperparameters(
        hidden=DEFAULT_HIDDEN, intermediate=DEFAULT_INTERMEDIATE, activation="silu", dtype="bfloat16"
    )
    if request.path is not None:
        path = (yield from locate(request.path, config_only=True)).path
        try:
            model = hyperparameters.from_checkpoint((yield from open_checkpoint(path)))
        except PartMissing:
            config = (path if path.is_dir() else path.parent) / MODEL_CONFIG
            model = hyperparameters.from_config(read_object(config, []) if config.exists() else {})
    return replace(
        model,
        hidden=request.hidden or model.hidden,
        intermediate=request.intermediate or model.intermediate,
        activation=request.activation or model.activation,
        dtype=request.dtype or model.dtype,
    )


def _measure(subject: MlpSubject, device: torch.device, chunks: list[int], rounds: int) -> Job[list[SweepPoint]]:
    """Every point once, then every point again: a machine whose speed drifts then favours none of them."""
    _allocate(subject, device)
    meters = [Meter(subject, device, chunk_tokens) for chunk_tokens in (None, *chunks)]
    for step, (number, meter) in enumerate(itertools.product(range(1, rounds + 1), meters), start=1):
        what = f"chunk {meter.point.chunk_tokens:,}" if meter.point.chunk_tokens else "untiled"
        yield Status(f"{what}, round {number}/{rounds}")
        yield PointMeasured((yield from meter.measure()), step, rounds * len(meters))
    return [meter.point for meter in meters]


def _allocate(subject: MlpSubject, device: torch.device) -> None:
    if subject.resident_bytes < devices.free_bytes(device):
        with devices.unless_out_of_memory():
            subject.allocate()
            return
    raise OutOfMemory(
        f"The weights and inputs alone take {format_size(subject.resident_bytes)}, more than {device} has free.",
        remedy="Use fewer tokens, or free some memory.",
    )
