"""Tensors that a set holds more than once, whose copies should be the same."""

from collections.abc import Iterator

import numpy as np

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import PartsDisagree, WeighbridgeError
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor, Piece
from weighbridge.engine.checkpoints.values import as_numbers, has_numbers, raw_blocks
from weighbridge.engine.util.units import plural

_SLIGHT = 0.05  # Of the norm. Meta's ranks were trained apart, and drift by a few roundings.


def compare_copies(checkpoint: Checkpoint) -> Job[list[Finding]]:
    differing = []
    for kept, other in checkpoint.copies:
        yield Status("Comparing repeated tensors")
        try:
            if distance := (yield from _distance(kept, other)):
                differing.append((distance, kept, other))
        except WeighbridgeError as error:
            return [error.finding]
    return list(_findings(checkpoint, differing))


def _distance(kept: Piece, other: Piece) -> Job[float]:
    """Zero for the same bytes; otherwise roughly the relative difference."""
    dtype, distance = kept.stored.dtype, 0.0
    if (dtype, kept.stored.shape) != (other.stored.dtype, other.stored.shape):
        return np.inf
    for a, b in zip(*(raw_blocks(JoinedTensor.of([piece])) for piece in (kept, other)), strict=True):
        yield None
        if not np.array_equal(a, b):
            if not has_numbers(dtype):
                return np.inf
            x, y = as_numbers(a, dtype), as_numbers(b, dtype)
            with np.errstate(all="ignore"):
                distance = max(distance, float(np.nan_to_num(np.linalg.norm(x - y) / np.linalg.norm(x), nan=np.inf)))
    return distance


def _findings(checkpoint: Checkpoint, differing: list[tuple[float, Piece, Piece]]) -> Iterator[Finding]:
    is_sharded = checkpoint.format in ("safetensors", "pytorch")
    if not differing:
        if is_sharded and checkpoint.copies:
            kept, other = checkpoint.copies[0]
            message = f"{kept.stored.name} is in both {kept.part.name} and {other.part.name}, with the same values."
            yield Finding(
                "note", Code.DUPLICATE_TENSOR, other.part.name, message, "It only wastes room.", kept.stored.name
            )
        return
    distance, kept, other = max(differing, key=lambda each: each[0])
    name, file, count = kept.stored.name, other.part.name, len({each[1].stored.name for each in differing})
    both = f"{name} is in {kept.part.name} and {file} with different values"
    both += f", as with {plural(count - 1, 'more tensor')}" if count > 1 else ""
    if is_sharded:
        choice = f"The index names {kept.part.name}, but " if checkpoint.indexed else "With an index, "
        message = f"{both}. {choice}transformers silently takes the later file."
        yield Finding("error", Code.DUPLICATE_TENSOR, file, message, PartsDisagree.remedy, name)
    elif (
        checkpoint.format == "meta"
        and all(each[1].stored.name.endswith("norm.weight") for each in differing)
        and distance < _SLIGHT
    ):
        message = f"{both}. They differ by {distance:.1e} of their size at most, as in some of Meta's own releases."
        yield Finding("note", Code.COPIES_DIFFER, file, message, "Nothing: the first part's are used.", name)
    else:
        yield PartsDisagree(
            f"{both}. Every part should repeat it, so these are from different models.", file=file, tensor=name
        ).finding
