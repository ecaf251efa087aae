"""Compares the copies of any tensor that is stored in more than one shard."""

from collections.abc import Iterator

import numpy as np

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import ShardsDisagree, WeighbridgeError
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor, Piece
from weighbridge.engine.checkpoints.values import decode_values, is_decodable, raw_blocks
from weighbridge.engine.util.units import plural

_MAX_DRIFT = 0.05  # Relative to the norm. Meta's ranks were updated separately, and differ by a few rounding errors.


def compare_copies(checkpoint: Checkpoint) -> Job[list[Finding]]:
    """Compare each pair in `checkpoint.copies`, and return at most one finding about them."""
    differing = []
    for kept, other in checkpoint.copies:
        yield Status("Comparing repeated tensors")
        try:
            if distance := (yield from _relative_difference(kept, other)):
                differing.append((distance, kept, other))
        except WeighbridgeError as error:
            return [error.finding]
    return list(_findings(checkpoint, differing))


def _relative_difference(kept: Piece, other: Piece) -> Job[float]:
    """Return the largest relative difference between two pieces' blocks: 0 if equal, and Inf if not comparable."""
    dtype, distance = kept.stored.dtype, 0.0
    if (dtype, kept.stored.shape) != (other.stored.dtype, other.stored.shape):
        return np.inf
    for a, b in zip(*(raw_blocks(JoinedTensor.from_pieces([piece])) for piece in (kept, other)), strict=True):
        yield None
        if not np.array_equal(a, b):
            if not is_decodable(dtype):
                return np.inf
            x, y = decode_values(a, dtype), decode_values(b, dtype)
            with np.errstate(all="ignore"):
                distance = max(distance, float(np.nan_to_num(np.linalg.norm(x - y) / np.linalg.norm(x), nan=np.inf)))
    return distance


def _findings(checkpoint: Checkpoint, differing: list[tuple[float, Piece, Piece]]) -> Iterator[Finding]:
    are_duplicates = checkpoint.copy_kind == "duplicate"
    if not differing:
        if are_duplicates and checkpoint.copies:
            kept, other = checkpoint.copies[0]
            message = f"{kept.stored.name} is in both {kept.shard.name} and {other.shard.name}, with the same values."
            yield Finding(
                "note",
                Code.DUPLICATE_TENSOR,
                other.shard.name,
                message,
                "No action is needed. The extra copy only wastes disk space.",
                kept.stored.name,
            )
        return
    distance, kept, other = max(differing, key=lambda each: each[0])
    name, file, count = kept.stored.name, other.shard.name, len({each[1].stored.name for each in differing})
    summary = f"{name} is in {kept.shard.name} and {file} with different values"
    summary += f", and the same is true of {plural(count - 1, 'more tensor')}" if count > 1 else ""
    if are_duplicates:
        choice = f"The index names {kept.shard.name}, but " if checkpoint.indexed_names else "With an index, "
        message = f"{summary}. {choice}transformers silently takes the values from the later file."
        yield Finding("error", Code.DUPLICATE_TENSOR, file, message, ShardsDisagree.remedy, name)
    elif (
        checkpoint.copy_kind == "drifting_replica"
        and all(each[1].stored.name.endswith("norm.weight") for each in differing)
        and distance < _MAX_DRIFT
    ):
        message = (
            f"{summary}. The relative difference is at most {distance:.1e}. Some of Meta's own releases have such "
            "small differences."
        )
        yield Finding(
            "note", Code.COPIES_DIFFER, file, message, "No action is needed. The first shard's values are used.", name
        )
    elif checkpoint.copy_kind == "training_replica":
        yield ShardsDisagree(
            f"{summary}. The ranks should hold the same copy. Either they are from different saves, or the model was "
            "split across them in a way that the files do not record.",
            file=file,
            tensor=name,
            remedy="Copy all the rank files again, from one step, or export the model with its trainer.",
        ).finding
    else:
        yield ShardsDisagree(
            f"{summary}. Every shard should hold the same copy, so the shards are from different models.",
            file=file,
            tensor=name,
        ).finding
