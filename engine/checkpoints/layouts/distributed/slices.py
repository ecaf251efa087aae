"""Joins the slices that ranks saved into whole tensors, and checks that they fit together."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from weighbridge.engine.api.errors import ShardsDisagree
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import JoinedTensor, Piece
from weighbridge.engine.checkpoints.stored import Shard, StoredTensor
from weighbridge.engine.util.units import format_shape, plural

COPY_AGAIN = "Copy all the files again, from one step of one run, into an empty folder."


class Slice(NamedTuple):
    """A part of the tensor `stored.name`, which has `whole_shape`. It starts at the index `origin`.

    A spare slice is a copy that need not equal the one in use, such as ZeRO's 16-bit weights. It is only scanned.
    """

    file: str
    stored: StoredTensor
    origin: tuple[int, ...]
    whole_shape: tuple[int, ...]
    is_spare: bool = False

    @classmethod
    def whole(cls, file: str, stored: StoredTensor, *, is_spare: bool = False) -> "Slice":
        return cls(file, stored, (0,) * len(stored.shape), stored.shape, is_spare)

    def renamed(self, name: str) -> "Slice":
        return self._replace(stored=replace(self.stored, name=name))


class Joined(NamedTuple):
    """The shards with their slices, the tensors that those make up, and the pairs of pieces that should be equal.

    A tensor whose slices do not fit together is left out, and `findings` has one error for all such tensors.
    """

    shards: tuple[Shard, ...]
    tensors: tuple[JoinedTensor, ...]
    copies: tuple[tuple[Piece, Piece], ...]
    findings: tuple[Finding, ...]


def join(bare_shards: Sequence[Shard], slices: Iterable[Slice]) -> Job[Joined]:
    """Join the slices by name. Gaps are accepted only if an unreadable shard explains them."""
    by_name: dict[str, list[Slice]] = {}
    by_file: dict[str, list[StoredTensor]] = {shard.name: [] for shard in bare_shards}
    for each in slices:
        if each.stored.elements or not math.prod(each.whole_shape):  # A rank may get no rows of a small tensor.
            by_name.setdefault(each.stored.name, []).append(each)
            by_file[each.file].append(each.stored)
    shards = {shard.name: replace(shard, tensors=tuple(by_file[shard.name])) for shard in bare_shards}
    allow_gaps = any(shard.fault for shard in bare_shards)

    tensors, misfits = [], []
    copies: list[tuple[Piece, Piece]] = []
    for name, group in by_name.items():
        yield None
        if not (in_use := [each for each in group if not each.is_spare]):
            continue
        kept: dict[tuple[int, ...], Piece] = {}
        replicas, pairs = [], []
        for each in group:
            piece = Piece(shards[each.file], each.stored, each.origin)
            if each.is_spare or kept.setdefault(each.origin, piece) is not piece:
                replicas.append(piece)
                pairs += [] if each.is_spare else [(kept[each.origin], piece)]
        first = in_use[0]
        tensor = JoinedTensor(name, first.stored.dtype, first.whole_shape, tuple(kept.values()), None, tuple(replicas))
        if misfit := _mismatch(in_use) or _bad_cover(tensor, allow_gaps=allow_gaps):
            misfits.append((name, *misfit))
        else:
            tensors.append(tensor)
            copies += pairs
    return Joined(tuple(shards.values()), tuple(tensors), tuple(copies), _misfit_findings(misfits))


def _mismatch(slices: list[Slice]) -> tuple[str, str] | None:
    """Return the file and the cause if the slices disagree on the tensor's dtype or shape."""
    first = slices[0]
    for each in slices:
        if (each.stored.dtype.name, each.whole_shape) != (first.stored.dtype.name, first.whole_shape):
            here, there = (f"{s.stored.dtype.name} {format_shape(s.whole_shape)} in {s.file}" for s in (each, first))
            return each.file, f"it is {here}, but {there}"
    return None


def _bad_cover(tensor: JoinedTensor, *, allow_gaps: bool) -> tuple[str, str] | None:
    """Return the file and the cause unless the pieces form a grid that covers the tensor exactly once."""
    shape = tensor.shape_around(tensor.pieces[0])
    for piece in tensor.pieces:
        ends = [at + size for at, size in zip(piece.origin, piece.stored.shape, strict=False)]
        if not len(piece.origin) == len(piece.stored.shape) == len(shape) or any(map(int.__gt__, ends, shape)):
            return piece.shard.name, f"the slice in {piece.shard.name} lies outside its shape, {format_shape(shape)}"
    if allow_gaps or not tensor.elements:
        return None
    if not tensor.is_complete:
        count = sum(piece.stored.elements for piece in tensor.pieces)
        return tensor.file, f"its slices hold {plural(count, 'value')}, but it has {tensor.elements:,}"
    for dim, size in enumerate(shape):
        spans = sorted({(piece.origin[dim], piece.origin[dim] + piece.stored.shape[dim]) for piece in tensor.pieces})
        if [0, *(stop for _, stop in spans)] != [*(start for start, _ in spans), size]:
            return tensor.file, "its slices overlap, or do not form a grid"
    return None


def _misfit_findings(misfits: list[tuple[str, str, str]]) -> tuple[Finding, ...]:
    if not misfits:
        return ()
    name, file, cause = misfits[0]
    more = f" Nor can {plural(len(misfits) - 1, 'more tensor')}." if len(misfits) > 1 else ""
    message = f"{name} cannot be put together: {cause}.{more}"
    return (ShardsDisagree(message, file=file, tensor=name, remedy=COPY_AGAIN).finding,)
