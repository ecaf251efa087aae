"""Joins the slices that ranks saved into whole tensors, and checks that they fit together."""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from weighbridge.engine.api.errors import ShardsDisagree
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.boxes import boxes
from weighbridge.engine.checkpoints.checkpoint import JoinedTensor, Piece
from weighbridge.engine.checkpoints.stored import Shard, StoredTensor
from weighbridge.engine.util.units import format_shape, plural

COPY_AGAIN = "Copy all the files again, from one step of one run, into an empty folder."


class Slice(NamedTuple):
    """A part of the tensor `stored.name`, which has `whole_shape`. It starts at the index `origin`.

    A flat slice has one dimension, whatever the tensor has, and its origin is in the flattened tensor.
    A spare slice is a copy that need not equal the one in use, such as ZeRO's 16-bit weights. It is only scanned.
    """

    file: str
    stored: StoredTensor
    origin: tuple[int, ...]
    whole_shape: tuple[int, ...]
    is_spare: bool = False
    is_flat: bool = False

    @classmethod
    def whole(cls, file: str, stored: StoredTensor, *, is_spare: bool = False) -> "Slice":
        return cls(file, stored, (0,) * len(stored.shape), stored.shape, is_spare)

    def renamed(self, name: str) -> "Slice":
        return self._replace(stored=replace(self.stored, name=name))

    def unflattened(self) -> Iterator["Slice"]:
        """Yield the same values in the tensor's dimensions: whole rows, and any parts of rows around them."""
        if not self.is_flat:
            yield self
            return
        start, offset_bytes = self.origin[0], self.stored.offset_bytes
        for box in boxes(self.whole_shape, start, start + self.stored.elements):
            stored = replace(self.stored, shape=tuple(map(len, box)), offset_bytes=offset_bytes)
            yield Slice(self.file, stored, tuple(each.start for each in box), self.whole_shape)
            offset_bytes += stored.size_bytes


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
    for each in slices:
        if not math.prod(each.whole_shape):
            empty = Slice.whole(each.file, replace(each.stored, shape=each.whole_shape, strides=None))
            by_name.setdefault(each.stored.name, [empty])
        elif each.stored.elements:  # A rank may get no rows of a small tensor.
            by_name.setdefault(each.stored.name, []).append(each)

    allow_gaps, misfits = any(shard.fault for shard in bare_shards), {}
    by_file: dict[str, list[StoredTensor]] = {shard.name: [] for shard in bare_shards}
    for name, group in by_name.items():
        yield None
        in_use = [each for each in group if not each.is_spare]
        if in_use and (misfit := _mismatch(in_use) or _bad_cover(in_use, allow_gaps=allow_gaps)):
            misfits[name] = misfit
        else:
            group[:] = [part for each in group for part in each.unflattened()]
        for each in group:
            by_file[each.file].append(each.stored)

    shards = {shard.name: replace(shard, tensors=tuple(by_file[shard.name])) for shard in bare_shards}
    tensors = []
    copies: list[tuple[Piece, Piece]] = []
    for name, group in by_name.items():
        yield None
        if name not in misfits and not all(each.is_spare for each in group):
            tensors.append(_joined_tensor(group, shards, copies))
    return Joined(tuple(shards.values()), tuple(tensors), tuple(copies), _misfit_findings(misfits))


def _joined_tensor(group: list[Slice], shards: dict[str, Shard], copies: list[tuple[Piece, Piece]]) -> JoinedTensor:
    """Make a tensor of the first slice at each origin, and add each later one, with the first, to `copies`."""
    kept: dict[tuple[int, ...], Piece] = {}
    replicas = []
    for each in group:
        piece = Piece(shards[each.file], each.stored, each.origin)
        if each.is_spare:
            replicas.append(piece)
        elif (first := kept.setdefault(each.origin, piece)) is not piece:
            replicas.append(piece)
            copies.append((first, piece))
    _, stored, _, shape, *_ = next(each for each in group if not each.is_spare)
    return JoinedTensor(stored.name, stored.dtype, shape, tuple(kept.values()), replicas=tuple(replicas))


def _mismatch(slices: list[Slice]) -> tuple[str, str] | None:
    """Return the file and the cause if the slices disagree on the tensor's dtype or shape."""
    first = slices[0]
    for each in slices:
        if (each.stored.dtype.name, each.whole_shape) != (first.stored.dtype.name, first.whole_shape):
            here, there = (f"{s.stored.dtype.name} {format_shape(s.whole_shape)} in {s.file}" for s in (each, first))
            return each.file, f"it is {here}, but {there}"
    return None


def _bad_cover(slices: list[Slice], *, allow_gaps: bool) -> tuple[str, str] | None:
    """Return the file and the cause unless the slices, apart from replicas, form a grid that covers the tensor."""
    first = slices[0]
    elements = math.prod(first.whole_shape)
    shape = (elements,) if first.is_flat else first.whole_shape
    for each in slices:
        has_dimensions = len(each.origin) == len(each.stored.shape) == len(shape)
        if not has_dimensions or any(map(operator.gt, map(operator.add, each.origin, each.stored.shape), shape)):
            return each.file, f"the slice in {each.file} lies outside its shape, {format_shape(first.whole_shape)}"
    if allow_gaps or not elements:
        return None
    distinct = {(each.origin, each.stored.shape) for each in slices}
    if (count := sum(math.prod(sizes) for _, sizes in distinct)) != elements:
        first_at = {each.origin: each for each in reversed(slices)}
        repeat = next((each for each in slices if first_at[each.origin] is not each), None)
        cause = f"its slices hold {plural(count, 'value')}, but it has {elements:,}"
        if repeat:
            return repeat.file, f"{cause}, and {repeat.file} has the same slice as {first_at[repeat.origin].file}"
        return slices[-1].file, cause
    for dim, size in enumerate(shape):
        spans = sorted({(origin[dim], origin[dim] + sizes[dim]) for origin, sizes in distinct})
        if [0, *(stop for _, stop in spans)] != [*(start for start, _ in spans), size]:
            return first.file, "its slices overlap, or do not form a grid"
    return None


def _misfit_findings(misfits: dict[str, tuple[str, str]]) -> tuple[Finding, ...]:
    if not misfits:
        return ()
    name, (file, cause) = next(iter(misfits.items()))
    more = f" Nor can {plural(len(misfits) - 1, 'more tensor')}." if len(misfits) > 1 else ""
    message = f"{name} cannot be put together: {cause}.{more}"
    return (ShardsDisagree(message, file=file, tensor=name, remedy=COPY_AGAIN).finding,)
