"""Measures a kernel's peak memory and time, untiled and at a range of chunk sizes."""

import itertools
import math
from dataclasses import replace

import torch

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadRequest, OutOfMemory
from weighbridge.engine.api.events import Job, PointMeasured, Status, SweepPlanned
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import DEFAULT_SHAPES, Sweep
from weighbridge.engine.api.results.checkpoints import Hyperparameters
from weighbridge.engine.api.results.sweep import SweepPoint, SweepReport, SweepSetup
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.memory import devices, spill
from weighbridge.engine.sources.locate import locate
from weighbridge.engine.sources.model_config import config_of
from weighbridge.engine.sweep.loss import LossSubject
from weighbridge.engine.sweep.meter import Meter
from weighbridge.engine.sweep.mlp import MlpSubject
from weighbridge.engine.sweep.recommend import caveat, recommend
from weighbridge.engine.sweep.subject import Subject
from weighbridge.engine.util.units import format_size

from .workspace import Workspace

_MOST_POINTS = 8
_SMALLEST_CHUNK_TOKENS = 32


def sweep(request: Sweep, _: Workspace) -> Job[SweepReport]:
    model = yield from _model_shapes(request)
    subject = (MlpSubject if request.kernel == "mlp" else LossSubject)(_set_up(request, model))
    setup = replace(subject.setup, auto_chunk_tokens=min(subject.auto_chunk_tokens, request.tokens))
    chunks = sorted({min(chunk, setup.tokens) for chunk in request.chunks_tokens} or default_chunks(setup))
    yield SweepPlanned(setup, tuple(chunks))
    try:
        baseline, *tiled = yield from _measure(subject, chunks, request.repeats)
    finally:
        del subject
        devices.release()
    assumed = caveat(request.kernel, model)
    notes = [Finding("note", Code.ASSUMED_SHAPES, None, assumed, "Take the figures as a guide.")] if assumed else []
    reserved_bytes = max(point.reserved_bytes or 0 for point in (baseline, *tiled))
    if spilled_bytes := devices.spilled_bytes(torch.device(setup.device.id), reserved_bytes):
        notes.insert(0, spill.warning(spilled_bytes))
    advice = recommend(request.kernel, baseline, tiled, request.budget_bytes, setup.auto_chunk_tokens)
    return SweepReport(setup, baseline, tuple(tiled), request.budget_bytes, advice, tuple(notes))


def default_chunks(setup: SweepSetup) -> set[int]:
    """Powers of two up to all the tokens in one chunk. Of a long range, those around the automatic choice."""
    powers = [1 << n for n in range(setup.tokens.bit_length())]
    smallest = min(_SMALLEST_CHUNK_TOKENS, max(1, setup.tokens // 8))
    chunks = {chunk for chunk in (*powers, setup.tokens) if chunk >= smallest}
    nearest_first = sorted(chunks, key=lambda chunk: abs(math.log2(chunk / setup.auto_chunk_tokens) - 0.5))
    return set(nearest_first[:_MOST_POINTS])


def _set_up(request: Sweep, model: Hyperparameters) -> SweepSetup:
    is_mlp = request.kernel == "mlp"
    layer, width = ("MLP", "intermediate") if is_mlp else ("output layer", "vocabulary")
    if not model.hidden or not getattr(model, width):
        raise BadRequest(
            f"The widths of the {layer} could not be found in {request.path}.",
            file=request.path,
            remedy=f"Give a model with a config.json (for an adapter, its base), or --hidden and --{width}.",
        )
    return SweepSetup(
        kernel=request.kernel,
        tokens=request.tokens,
        hidden=model.hidden,
        intermediate=model.intermediate if is_mlp else None,
        vocabulary=None if is_mlp else model.vocabulary,
        activation=(model.activation or "silu") if is_mlp else None,
        dtype=model.dtype or "bfloat16",
        trained=request.trained,
        device=devices.choose(request.device),
    )


def _model_shapes(request: Sweep) -> Job[Hyperparameters]:
    """The model's, under what was typed. A config is enough, so the weights need not be downloaded."""
    model = DEFAULT_SHAPES
    if request.path is not None:
        config, checkpoint = yield from config_of((yield from locate(request.path, "config")))
        model = hyperparameters.from_checkpoint(checkpoint) if checkpoint else hyperparameters.from_config(config)
    return replace(
        model,
        hidden=request.hidden or model.hidden,
        intermediate=request.intermediate or model.intermediate,
        vocabulary=request.vocabulary or model.vocabulary,
        activation=request.activation or model.activation,
        dtype=request.dtype or model.dtype,
    )


def _measure(subject: Subject, chunks: list[int], rounds: int) -> Job[list[SweepPoint]]:
    """Every point once, then every point again: a machine whose speed drifts then favours none of them."""
    _allocate(subject)
    meters = [Meter(subject, chunk_tokens) for chunk_tokens in (None, *chunks)]
    for step, (number, meter) in enumerate(itertools.product(range(1, rounds + 1), meters), start=1):
        what = f"chunk {meter.point.chunk_tokens:,}" if meter.point.chunk_tokens else "untiled"
        yield Status(f"{what}, round {number}/{rounds}")
        yield PointMeasured((yield from meter.measure()), step, rounds * len(meters))
    return [meter.point for meter in meters]


def _allocate(subject: Subject) -> None:
    if subject.resident_bytes < devices.free_bytes(subject.device):
        with devices.unless_out_of_memory():
            subject.allocate()
            return
    raise OutOfMemory(
        f"The weights and inputs alone take {format_size(subject.resident_bytes)}, "
        f"more than {subject.device} has free.",
        remedy="Use fewer tokens, or free some memory.",
    )
