"""Turns a sweep request and a model's shapes into the layer and the chunk sizes to measure."""

import math
from dataclasses import replace

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.requests import Sweep
from weighbridge.engine.api.results.checkpoints import Hyperparameters
from weighbridge.engine.api.results.sweep import SweepSetup
from weighbridge.engine.memory import devices

_MAX_POINTS = 8
_MIN_CHUNK_TOKENS = 32


def apply_overrides(model: Hyperparameters, request: Sweep) -> Hyperparameters:
    """Return the model's hyperparameters, with those that the request sets replaced."""
    return replace(
        model,
        hidden=request.hidden or model.hidden,
        intermediate=request.intermediate or model.intermediate,
        vocabulary=request.vocabulary or model.vocabulary,
        activation=request.activation or model.activation,
        dtype=request.dtype or model.dtype,
    )


def make_setup(request: Sweep, model: Hyperparameters, *, has_own_layers: bool = False) -> SweepSetup:
    """Fix the shapes, dtype and device of the layer to measure. Raise `BadRequest` if a size is unknown.

    With `has_own_layers`, transformers builds the layers from a config, which need not have an intermediate size.
    """
    if request.offload and request.kernel != "layer":
        raise BadRequest("Only a sweep of decoder layers can offload.", remedy="Add --kernel layer, or drop --offload.")
    has_mlp = request.kernel != "loss"
    layer, width = ("MLP", "intermediate") if has_mlp else ("output layer", "vocabulary")
    if not model.hidden or not (has_own_layers or getattr(model, width)):
        raise BadRequest(
            f"The hidden and {width} sizes of the {layer} could not be found in {request.path}.",
            file=request.path,
            remedy=f"Give a model with a config.json (for an adapter, its base model), or --hidden and --{width}.",
        )
    return SweepSetup(
        kernel=request.kernel,
        tokens=request.tokens,
        hidden=model.hidden,
        intermediate=model.intermediate if has_mlp else None,
        vocabulary=None if has_mlp else model.vocabulary,
        activation=(model.activation or (None if has_own_layers else "silu")) if has_mlp else None,
        dtype=model.dtype or "bfloat16",
        trained=request.trained,
        device=devices.choose(request.device),
        offload=request.offload,
    )


def chunk_sizes(request: Sweep, setup: SweepSetup) -> list[int]:
    """Return the chunk sizes to measure, in ascending order: the request's, or else the default ones."""
    return sorted({min(chunk, setup.tokens) for chunk in request.chunks_tokens} or _default_chunk_sizes(setup))


def _default_chunk_sizes(setup: SweepSetup) -> list[int]:
    """Return powers of two and the full token count. If there are too many, keep those nearest the automatic size."""
    powers = [1 << n for n in range(setup.tokens.bit_length())]
    smallest = min(_MIN_CHUNK_TOKENS, max(1, setup.tokens // 8))
    chunks = {chunk for chunk in (*powers, setup.tokens) if chunk >= smallest}
    nearest_first = sorted(chunks, key=lambda chunk: abs(math.log2(chunk / setup.auto_chunk_tokens) - 0.5))
    return nearest_first[:_MAX_POINTS]
