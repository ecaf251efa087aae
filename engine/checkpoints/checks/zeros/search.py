"""Finds stretches of zero bytes in tensors, and measures how they lie among a matrix's rows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from weighbridge.engine.api.events import Job
from weighbridge.engine.checkpoints.dtypes import Bytes
from weighbridge.engine.checkpoints.stored import StoredTensor, ValueReader

PAGE_BYTES = 1 << 10
STRETCHES_KEPT = 4  # A pruned matrix has thousands, and a hole is among the longest.
_SAMPLES_PER_BLOCK = 64
_MAX_SAMPLE_GAP_WORDS = 504  # Just under 4 KiB, which is the least that a disk loses.
_READ_BYTES = 1 << 20
_PROBES_PER_FILE = 1024
_MAX_PROBE_GAP_BYTES = 1 << 20  # Downloaders fetch a file in pieces of this size or more.
_MIN_OVERHANG_BYTES = 16


class Stretch(NamedTuple):
    """A range of a tensor's bytes, in row-major order, that are all zero."""

    tensor: StoredTensor
    start: int
    stop: int

    @property
    def size_bytes(self) -> int:
        return self.stop - self.start

    @property
    def is_whole(self) -> bool:
        return self.size_bytes == self.tensor.size_bytes


def longest_stretches(tensor: StoredTensor, block: Bytes, start: int) -> list[Stretch]:
    """Return, in order, the longest series of zero pages in a block that begins at the tensor's byte `start`.

    This runs on every block of a scan, so it first tests a few 8-byte words, which is all that dense weights need.
    """
    word_count = block.size // 8
    gap_words = min(word_count // _SAMPLES_PER_BLOCK + 1, _MAX_SAMPLE_GAP_WORDS)
    words = np.frombuffer(block, np.uint64, word_count)
    samples = words[::gap_words]
    if word_count and np.count_nonzero(samples) == samples.size:
        return []
    if not block.max():
        return [Stretch(tensor, start, start + block.size)]
    pages = words[: word_count - word_count % (PAGE_BYTES // 8)].reshape(-1, PAGE_BYTES // 8)
    is_zero = (pages[:, 0] | pages[:, -1]) == 0
    is_zero[is_zero] = pages[is_zero].max(axis=1) == 0
    if not is_zero.any():
        return []
    series = start + PAGE_BYTES * np.flatnonzero(np.diff(is_zero, prepend=False, append=False)).reshape(-1, 2)
    longest = np.argsort(series[:, 0] - series[:, 1])[:STRETCHES_KEPT]
    return [Stretch(tensor, *ends) for ends in sorted(series[longest].tolist())]


def probe(reader: ValueReader, tensors: Sequence[StoredTensor]) -> Job[list[Stretch]]:
    """Read pages at intervals in tensors that the scan skips, and return the stretches that they fall in."""
    total_bytes = sum(tensor.size_bytes for tensor in tensors)
    gap_bytes = min(max(total_bytes // _PROBES_PER_FILE, PAGE_BYTES), _MAX_PROBE_GAP_BYTES)
    stretches = []
    for tensor in tensors:
        yield None
        last_page, searched_to = tensor.size_bytes - PAGE_BYTES, 0
        for start in (*range(0, last_page, gap_bytes), last_page):
            if start >= searched_to and not np.count_nonzero(_read(reader, tensor, start, start + PAGE_BYTES)):
                stretches.append((yield from widened(reader, Stretch(tensor, start, start + PAGE_BYTES))))
                searched_to = stretches[-1].stop
    return stretches


def joined(stretches: Iterable[Stretch]) -> dict[StoredTensor, list[Stretch]]:
    """Group stretches, which come in order, by their tensor, and join those that touch."""
    by_tensor: dict[StoredTensor, list[Stretch]] = {}
    for stretch in stretches:
        earlier = by_tensor.setdefault(stretch.tensor, [])
        start = earlier.pop().start if earlier and earlier[-1].stop == stretch.start else stretch.start
        earlier.append(stretch._replace(start=start))
    return by_tensor


def widened(reader: ValueReader, stretch: Stretch) -> Job[Stretch]:
    """Return the stretch, extended to the nearest non-zero byte on each side."""
    tensor, start, stop = stretch
    step = PAGE_BYTES
    while True:
        before, after = _read(reader, tensor, start - step, start), _read(reader, tensor, stop, stop + step)
        zeros_before, zeros_after = _leading_zeros(before[::-1]), _leading_zeros(after)
        start, stop = start - zeros_before, stop + zeros_after
        if max(zeros_before, zeros_after) < step:
            return Stretch(tensor, start, stop)
        step = min(4 * step, _READ_BYTES)
        yield None


def cuts_through_rows(reader: ValueReader, stretch: Stretch, row_bytes: int) -> bool:
    """Return whether the stretch covers a part of a row, in a matrix that is dense on both sides of it.

    Padding and pruning clear whole rows, or else leave zeros in the neighbouring rows too. Lost bytes ignore rows.
    """
    tensor, start, stop = stretch
    whole_rows = max(stop // row_bytes + -start // row_bytes, 0)
    overhang_bytes = stretch.size_bytes - whole_rows * row_bytes
    if overhang_bytes < _MIN_OVERHANG_BYTES:
        return False
    reach = min(max(row_bytes, 4 * PAGE_BYTES), _READ_BYTES)
    nearby = np.concatenate((_read(reader, tensor, start - reach, start), _read(reader, tensor, stop, stop + reach)))
    words = nearby[: nearby.size // 8 * 8].view(np.uint64)
    zero_bytes = 8 * (words.size - int(np.count_nonzero(words)))
    return nearby.size >= _MIN_OVERHANG_BYTES and 4 * zero_bytes < min(overhang_bytes, nearby.size)


def _leading_zeros(raw: Bytes) -> int:
    return int((raw != 0).argmax()) if raw.any() else raw.size


def _read(reader: ValueReader, tensor: StoredTensor, start: int, stop: int) -> Bytes:
    """Read a range of a contiguous tensor's bytes, clipped to the tensor."""
    start, stop = max(start, 0), min(stop, tensor.size_bytes)
    raw = np.empty(stop - start, np.uint8)
    reader.fill(raw.data, tensor.offset_bytes + start)
    return raw
