"""Judges the zeros of one file by where they begin and end."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import takewhile

from weighbridge.engine.api.events import Job
from weighbridge.engine.checkpoints.stored import Shard, StoredTensor, ValueReader, open_value_reader

from .roles import Role, role_of
from .search import PAGE_BYTES, STRETCHES_KEPT, Stretch, cuts_through_rows, joined, probe, widened

_MIN_HOLE_BYTES = 2 * PAGE_BYTES
_NARROW_ROW_BYTES = 64


@dataclass(frozen=True)
class ShardZeros:
    """The zeros in one shard. `stretches` has the longest of each tensor, and `holes` those that must be damage."""

    shard: Shard
    stretches: dict[StoredTensor, Stretch]
    holes: tuple[Stretch, ...]

    def is_zero(self, tensor: StoredTensor) -> bool:
        return tensor in self.stretches and self.stretches[tensor].is_whole


def find_holes(
    shard: Shard, scanned: Sequence[StoredTensor], seen: Sequence[Stretch], names: Container[str]
) -> Job[ShardZeros]:
    """Examine the stretches that a scan has `seen`, and probe the weights that it skipped, such as packed integers."""
    scanned_names = {tensor.name for tensor in scanned}
    skipped = [
        tensor
        for tensor in shard.tensors
        if tensor.name not in scanned_names and tensor.size_bytes >= PAGE_BYTES and not tensor.strides
        if role_of(tensor)
    ]
    if not (seen or skipped):
        return ShardZeros(shard, {}, ())
    longest: dict[StoredTensor, Stretch] = {}
    holes: list[Stretch] = []
    with open_value_reader(shard.path) as reader:
        for tensor, stretches in joined([*seen, *(yield from probe(reader, skipped))]).items():
            stretches.sort(key=lambda each: -each.size_bytes)
            longest[tensor] = stretches[0]
            if stretches[0].is_whole or tensor.strides or not role_of(tensor):
                continue
            for rough in stretches[:STRETCHES_KEPT]:
                yield None
                stretch = yield from widened(reader, rough)
                longest[tensor] = max(longest[tensor], stretch, key=lambda each: each.size_bytes)
                is_long = stretch.size_bytes >= _MIN_HOLE_BYTES
                if is_long and cuts_through_rows(reader, stretch, _row_bytes(tensor, names)):
                    holes.append(stretch)
                    break
        holes = holes or (yield from _lost_tail(reader, shard, longest))
    return ShardZeros(shard, longest, tuple(holes))


def _row_bytes(tensor: StoredTensor, names: Container[str]) -> int:
    """Return the size of the unit that padding or pruning would clear: a row, or a convolution's whole filter."""
    if f"{tensor.name}.quant_state.bitsandbytes__nf4" in names:  # It is stored flat, and its code for 0.0 is 7.
        return tensor.size_bytes
    elements = tensor.shape[-1] if len(tensor.shape) > 1 else 1
    for size in reversed(tensor.shape[1:-1]):
        if tensor.dtype.size_bytes(elements) < _NARROW_ROW_BYTES:
            elements *= size
    return max(tensor.dtype.size_bytes(elements), 1)


def _lost_tail(reader: ValueReader, shard: Shard, stretches: dict[StoredTensor, Stretch]) -> Job[list[Stretch]]:
    """Return the zero matrices that the file ends with, if the zeros fill the file or begin inside a dense matrix."""
    in_reverse = sorted((each for each in shard.tensors if each.elements), key=lambda each: -each.offset_bytes)
    zero = list(takewhile(lambda each: each in stretches and stretches[each].is_whole, in_reverse))
    matrices = [stretches[each] for each in zero if role_of(each) not in (None, Role.NORM)]
    if sum(each.size_bytes for each in matrices) < _MIN_HOLE_BYTES:
        return []
    if len(zero) == len(in_reverse):  # An adapter that is all zeros is reported as untrained.
        return [each for each in matrices if role_of(each.tensor) is not Role.LORA_FACTOR]
    cut = in_reverse[len(zero)]
    if cut.strides or role_of(cut) in (None, Role.NORM):
        return []
    ending = yield from widened(reader, Stretch(cut, cut.size_bytes, cut.size_bytes))
    row_bytes = _row_bytes(cut, ())
    # Where rows are as narrow as a LoRA's rank, lost bytes often begin at the start of one by chance.
    is_lost = cuts_through_rows(reader, ending, row_bytes if row_bytes > _NARROW_ROW_BYTES else cut.size_bytes)
    return [ending, *matrices] if is_lost else []
