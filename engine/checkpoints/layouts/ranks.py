"""Joins the shards of a model-parallel Llama, in which each rank holds a slice of every tensor."""

from collections.abc import Sequence
from pathlib import Path

from weighbridge.engine.api.errors import ShardMissing, ShardsDisagree
from weighbridge.engine.checkpoints import llama
from weighbridge.engine.checkpoints.checkpoint import JoinedTensor, Piece
from weighbridge.engine.checkpoints.stored import Shard, StoredTensor
from weighbridge.engine.util.units import format_shape, plural


def infer_rank_count(shards: Sequence[Shard]) -> int | None:
    """Infer the number of ranks from attention's output projection, a square matrix that is split by columns."""
    for tensor in (tensor for shard in shards for tensor in shard.tensors):
        match tensor.shape:
            case (rows, columns) if tensor.name.endswith("attention.wo.weight") and columns:
                return max(round(rows / columns), 1)
    return None


def check_ranks(shards: Sequence[Shard]) -> tuple[Shard, ...]:
    """Return the shards, with a fault on each that does not match the first healthy one.

    A missing shard's error is extended to say how many shards were found.
    """
    first, count = next((shard for shard in shards if not shard.fault), None), infer_rank_count(shards) or len(shards)
    found = sum(not isinstance(shard.fault, ShardMissing) for shard in shards)

    def check(number: int, shard: Shard) -> Shard:
        if isinstance(shard.fault, ShardMissing):
            message = f"Found {found} of {plural(len(shards), 'shard')}. {shard.fault}"
            return shard.with_fault(ShardMissing(message, file=shard.path, remedy=shard.fault.remedy))
        if first is None or shard.fault:
            return shard
        if number >= count:
            return _mark_mismatched(shard, f"is an extra shard: the tensors' widths imply {plural(count, 'shard')}")
        return (
            _mark_mismatched(shard, f"is not from the same checkpoint as {first.name}: {reason}")
            if (reason := _describe_difference(shard, first))
            else shard
        )

    return tuple(check(number, shard) for number, shard in enumerate(shards))


def _mark_mismatched(shard: Shard, reason: str) -> Shard:
    return shard.with_fault(ShardsDisagree(f"{shard.name} {reason}.", file=Path(shard.name)))


def _describe_difference(shard: Shard, first: Shard) -> str | None:
    """Say how a shard's tensors or header differ from those of `first`, or return None if they do not."""

    def describe(tensor: StoredTensor | None) -> str:
        return f"{tensor.dtype.name} {format_shape(tensor.shape)}" if tensor else "absent"

    actual, expected = ({tensor.name: tensor for tensor in each.tensors} for each in (shard, first))
    for name in expected | actual:
        if (here := describe(actual.get(name))) != (there := describe(expected.get(name))):
            return f"{name} is {here} in {shard.name}, but {there} in {first.name}"
    return "its header or its vocabulary differs" if shard.metadata != first.metadata else None


def join(
    shards: Sequence[Shard], key_rows: int | None = None
) -> tuple[tuple[JoinedTensor, ...], tuple[tuple[Piece, Piece], ...]]:
    """Join the slices that model-parallel ranks saved, one rank to a shard, into whole tensors.

    Also return the pairs of pieces that several ranks hold copies of, which should be equal. `key_rows` is the number
    of rows that a joined key projection should have. A healthy shard stands in for each faulty one, so that a broken
    checkpoint is still listed with its true shapes.
    """
    healthy = [shard for shard in shards if not shard.fault]
    if not healthy:
        return (), ()
    ranks = [shard if not shard.fault else healthy[0] for shard in shards[: infer_rank_count(shards)]]
    tensors_by_rank = [{tensor.name: tensor for tensor in shard.tensors} for shard in ranks]
    width = next((t.shape[0] for name, t in tensors_by_rank[0].items() if name == "norm.weight" and t.shape), None)
    tensors, copies = [], []
    for name, first in tensors_by_rank[0].items():
        pieces = [Piece(shard, table[name]) for shard, table in zip(ranks, tensors_by_rank, strict=True)]
        axis, repeats = llama.parallel_axis(name), 1
        if axis is None or len(first.shape) != 2:
            axis, repeats = 0, len(pieces)
        elif name == "tok_embeddings.weight" and first.shape[1] == width:  # Llama 3 splits the vocabulary instead.
            axis = 0
        elif key_rows and name.endswith((".wk.weight", ".wv.weight")):
            # With more ranks than key heads, neighbouring ranks hold the same head.
            repeats = min(max(first.shape[0] * len(pieces) // key_rows, 1), len(pieces))
        tensors.append(JoinedTensor.from_pieces(pieces[::repeats], axis))
        copies += [(pieces[n - n % repeats], piece) for n, piece in enumerate(pieces) if n % repeats]
    return tuple(tensors), tuple(copies)
