"""Finds every NaN and Inf from the bit patterns, in cache-sized blocks, on a few threads."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import Job, PartFinished
from weighbridge.engine.api.findings import Finding, errors_in
from weighbridge.engine.api.results.checkpoints import NonFinite
from weighbridge.engine.checkpoints import quants
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor
from weighbridge.engine.checkpoints.dtypes import BY_NAME, DType
from weighbridge.engine.checkpoints.stored import Part, StoredTensor, ValueReader, read_values
from weighbridge.engine.checkpoints.values import row_major_bytes
from weighbridge.engine.runtime.progress import PartProgress

_BLOCK_BYTES = 1 << 19  # Stays in the L2 cache between the read and the two reductions.
_TASK_BYTES = 1 << 23  # Under a tenth of a second even from a hard disk, which bounds the wait on Cancel.
_TASK_SLICES = 1024
_THREADS = min(4, os.cpu_count() or 1)


@dataclass(frozen=True, slots=True)
class Scan:
    scanned_bytes: int
    non_finite: tuple[NonFinite, ...]
    findings: tuple[Finding, ...]


class _Slice(NamedTuple):
    tensor: StoredTensor
    start_bytes: int
    size_bytes: int


class _Hit(NamedTuple):
    """The bad values of one kind in one block. `first` is a row-major position in the tensor."""

    tensor: StoredTensor
    is_nan: bool
    values: int
    first: int


def scan(checkpoint: Checkpoint) -> Job[Scan]:
    """A quantised block whose scale is not finite counts as that many bad values."""
    parts, names = checkpoint.parts, checkpoint.by_name
    chosen = [[floats for tensor in part.tensors if (floats := _as_floats(tensor, names))] for part in parts]
    sizes = [sum(tensor.size_bytes for tensor in tensors) for tensors in chosen]
    progress = PartProgress("Scanning", [(part.name, size) for part, size in zip(parts, sizes, strict=True)])
    yield progress.plan

    non_finite: list[NonFinite] = []
    findings: dict[str, Finding] = {}
    broken = {each.file for each in errors_in(checkpoint.findings)}
    scanned_bytes = 0
    pool = ThreadPoolExecutor(_THREADS)
    try:
        for part, tensors, size_bytes in zip(parts, chosen, sizes, strict=True):
            yield progress.start()
            try:
                hits = yield from _scan_part(pool, part.path, tensors, progress)
                require_last_byte(part)
            except WeighbridgeError as error:
                findings[part.name] = replace(error.finding, file=part.name)
                yield from progress.finish(ok=False)
            else:
                non_finite += _tally(part.name, hits)
                scanned_bytes += size_bytes
                yield from progress.finish(ok=not hits and not part.fault and part.name not in broken)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    for index, part in enumerate(parts[:-1]):  # A long scan leaves time for a shard to be cut after its turn.
        try:
            require_last_byte(part)
        except WeighbridgeError as error:
            findings.setdefault(part.name, replace(error.finding, file=part.name))
            yield PartFinished(index, ok=False)
    return Scan(scanned_bytes, _joined(non_finite, names), tuple(findings.values()))


def require_last_byte(part: Part) -> None:
    """Raise if the file has shrunk since it was opened. Reading the values misses a cut in what is not read."""
    if part.size_bytes and not part.fault:
        with read_values(part.path) as reader:
            reader.fill(memoryview(bytearray(1)), part.size_bytes - 1)


def _as_floats(tensor: StoredTensor, names: dict[str, JoinedTensor]) -> StoredTensor | None:
    if tensor.dtype.name == "uint8" and tensor.name.endswith("scales") and f"{tensor.name[:-6]}blocks" in names:
        return replace(tensor, dtype=BY_NAME["float8_e8m0fnu"])  # MXFP4's scales are labelled as bytes.
    # bitsandbytes can label packed 4-bit weights as floats.
    packed = any(f"{tensor.name}.quant_state.bitsandbytes__{kind}" in names for kind in ("nf4", "fp4"))
    # GPT-J and GPT-NeoX store their attention mask's fill value, which in float16 is rightly −Inf.
    mask = tensor.name.endswith(".masked_bias") and tensor.elements == 1
    return tensor if tensor.dtype.can_be_non_finite and not packed and not mask else None


def _scan_part(
    pool: ThreadPoolExecutor, path: Path, tensors: list[StoredTensor], progress: PartProgress
) -> Job[list[_Hit]]:
    # Only a few tasks are in flight, so that a paused scan leaves the machine to the job that paused it.
    tasks = _tasks(tensors)
    in_flight: deque[tuple[Future[list[_Hit]], int]] = deque()
    hits: list[_Hit] = []
    while True:
        while len(in_flight) < 2 * _THREADS and (task := next(tasks, None)):
            in_flight.append((pool.submit(_scan_slices, path, task), sum(piece.size_bytes for piece in task)))
        if not in_flight:
            return hits
        future, size_bytes = in_flight.popleft()
        hits += future.result()
        yield progress.advance(size_bytes)


def _tasks(tensors: list[StoredTensor]) -> Iterator[list[_Slice]]:
    """Even portions of work: large tensors are cut up, and small ones are gathered."""
    task: list[_Slice] = []
    task_bytes = 0
    for tensor in tensors:
        step = max(tensor.size_bytes, 1) if tensor.strides else _whole_blocks(_TASK_BYTES, tensor.dtype)
        for start in range(0, tensor.size_bytes, step):
            task.append(_Slice(tensor, start, min(step, tensor.size_bytes - start)))
            task_bytes += task[-1].size_bytes
            if task_bytes >= _TASK_BYTES or len(task) >= _TASK_SLICES:
                yield task
                task, task_bytes = [], 0
    if task:
        yield task


def _whole_blocks(size_bytes: int, dtype: DType) -> int:
    return size_bytes - size_bytes % (dtype.bits // 8)


def _scan_slices(path: Path, slices: list[_Slice]) -> list[_Hit]:
    buffer = np.empty(_BLOCK_BYTES, np.uint8)
    hits = []
    with read_values(path) as reader:
        for piece in slices:
            dtype = piece.tensor.dtype
            position = piece.start_bytes * 8 // dtype.bits
            for block in _blocks(reader, piece, buffer):
                for is_nan, mask in _bad_values(block, dtype):
                    if count := int(np.count_nonzero(mask)):
                        first = (position + int(mask.argmax())) * dtype.block
                        hits.append(_Hit(piece.tensor, is_nan, count * dtype.block, first))
                position += block.size * 8 // dtype.bits
    return hits


def _blocks(reader: ValueReader, piece: _Slice, buffer: NDArray[np.uint8]) -> Iterator[NDArray[np.uint8]]:
    """The slice's bytes, in row-major order."""
    tensor, step = piece.tensor, _whole_blocks(buffer.size, piece.tensor.dtype)
    whole = None if tensor.strides is None else row_major_bytes(reader, tensor)
    for start in range(0, piece.size_bytes, step):
        if whole is None:
            block = buffer[: min(step, piece.size_bytes - start)]
            reader.fill(block.data, tensor.offset_bytes + piece.start_bytes + start)
        yield block if whole is None else whole[start : start + step]


def is_finite(block: NDArray[np.uint8], dtype: DType) -> bool:
    return not (block.size and dtype.can_be_non_finite and any(mask.any() for _, mask in _bad_values(block, dtype)))


def _bad_values(block: NDArray[np.uint8], dtype: DType) -> list[tuple[bool, NDArray[np.bool_]]]:
    """Masks of the block's NaN (True) and Inf (False) elements; none for a block that is plainly sound."""
    if dtype.scales_at:
        scale = BY_NAME[dtype.scale_type]
        block, dtype = (
            quants.scales(block, dtype).reshape(-1),
            replace(scale, bits=scale.bits * len(dtype.scales_at), lanes=len(dtype.scales_at)),
        )
    if dtype.inf_bits is None:
        return [(True, (block == dtype.nan_bytes[0]) | (block == dtype.nan_bytes[-1]))]
    width = dtype.bits // dtype.lanes // 8
    sign = 1 << (8 * width - 1)
    unsigned = block.view(f"<u{width}")
    # The largest signed pattern is the worst positive value, and the largest unsigned one the worst negative.
    if int(block.view(f"<i{width}").max()) < dtype.inf_bits and int(unsigned.max()) < sign + dtype.inf_bits:
        return []
    magnitude = unsigned & (sign - 1)
    if dtype.lanes > 1:
        magnitude = magnitude.reshape(-1, dtype.lanes).max(axis=1)
    return [(True, magnitude > dtype.inf_bits), (False, magnitude == dtype.inf_bits)]


def _tally(file: str, hits: list[_Hit]) -> Iterator[NonFinite]:
    by_tensor: dict[StoredTensor, list[_Hit]] = {}
    for hit in hits:
        by_tensor.setdefault(hit.tensor, []).append(hit)
    for tensor, own in by_tensor.items():
        nan_count, first_nan = _total([hit for hit in own if hit.is_nan])
        inf_count, first_inf = _total([hit for hit in own if not hit.is_nan])
        yield NonFinite(tensor.name, file, nan_count, inf_count, first_nan, first_inf)


def _total(hits: list[_Hit]) -> tuple[int, tuple[int, ...] | None]:
    if not hits:
        return 0, None
    return sum(hit.values for hit in hits), tuple(map(int, np.unravel_index(hits[0].first, hits[0].tensor.shape)))


def _joined(in_pieces: list[NonFinite], names: dict[str, JoinedTensor]) -> tuple[NonFinite, ...]:
    """One entry for a tensor that is cut across parts, with positions in the whole, and the first bad part's name."""
    found: dict[object, NonFinite] = {}
    for bad in in_pieces:
        tensor = names.get(bad.tensor)
        files = [piece.part.name for piece in tensor.pieces] if tensor else []
        if tensor is None or len(files) < 2 or bad.file not in files:
            found[bad.tensor, bad.file] = bad
            continue
        shift = [files.index(bad.file) * tensor.shape[dim] // len(files) * (dim == tensor.axis) for dim in range(2)]
        earlier = found.get(bad.tensor, NonFinite(bad.tensor, bad.file, 0, 0, None, None))
        firsts = [
            min(filter(None, (old, new and (new[0] + shift[0], new[1] + shift[1]))), default=None)
            for old, new in ((earlier.first_nan, bad.first_nan), (earlier.first_inf, bad.first_inf))
        ]
        counts = earlier.nan_count + bad.nan_count, earlier.inf_count + bad.inf_count
        found[bad.tensor] = NonFinite(bad.tensor, earlier.file, *counts, *firsts)
    return tuple(found.values())
