"""Finds every NaN and Inf by its bit pattern, in cache-sized blocks, on a few threads, and notes zeros too."""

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
from weighbridge.engine.api.events import Job, ShardFinished
from weighbridge.engine.api.findings import Finding, errors_in
from weighbridge.engine.api.results.checkpoints import NonFinite
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor
from weighbridge.engine.checkpoints.dtypes import BY_NAME, DType
from weighbridge.engine.checkpoints.stored import Shard, StoredTensor, open_value_reader
from weighbridge.engine.runtime.progress import ShardProgress

from .joined_positions import combine_pieces
from .scan_tasks import Slice, read_blocks, split_into_tasks
from .zeros.findings import zero_findings
from .zeros.holes import ShardZeros, find_holes
from .zeros.search import Stretch, longest_stretches

_BLOCK_BYTES = 1 << 19  # Stays in the L2 cache between the read and the two reductions.
_THREADS = min(4, os.cpu_count() or 1)
# The fill value of GPT-J's and GPT-NeoX's attention mask is −Inf in float16. Gemma 4's clipping bounds start at ±Inf.
_INFINITE_SCALARS = (".masked_bias", ".input_min", ".input_max", ".output_min", ".output_max")


@dataclass(frozen=True, slots=True)
class Scan:
    """The result of a scan. `findings` has an error for each shard that could not be read to its end.

    `zero_findings` has an error or a warning for each shard with zeros in place of weights.
    """

    scanned_bytes: int
    non_finite: tuple[NonFinite, ...]
    findings: tuple[Finding, ...]
    zero_findings: tuple[Finding, ...] = ()


class _BadValues(NamedTuple):
    """The NaNs or the Infs in one block. `values` is their count, and `first` a row-major position in the tensor."""

    tensor: StoredTensor
    is_nan: bool
    values: int
    first: int


_Hits = tuple[list[_BadValues], list[Stretch]]


def scan(checkpoint: Checkpoint) -> Job[Scan]:
    """Scan every shard for NaN and Inf. If a quantised block's scale is not finite, all its values count as bad."""
    shards, names = checkpoint.shards, checkpoint.by_name
    tensors_by_shard = [
        [scannable for tensor in shard.tensors if (scannable := _tensor_to_scan(tensor, names))] for shard in shards
    ]
    sizes = [sum(tensor.size_bytes for tensor in tensors) for tensors in tensors_by_shard]
    progress = ShardProgress("Scanning", [(shard.name, size) for shard, size in zip(shards, sizes, strict=True)])
    yield progress.plan

    non_finite: list[NonFinite] = []
    zeros: list[ShardZeros] = []
    findings: dict[str, Finding] = {}
    files_with_errors = {each.file for each in errors_in(checkpoint.findings)}
    scanned_bytes = 0
    pool = ThreadPoolExecutor(_THREADS)
    try:
        for shard, tensors, size_bytes in zip(shards, tensors_by_shard, sizes, strict=True):
            yield progress.start()
            try:
                hits, stretches = yield from _scan_shard(pool, shard.path, tensors, progress)
                require_full_length(shard)
                zeros.append((yield from find_holes(shard, tensors, stretches, names)))
            except WeighbridgeError as error:
                findings[shard.name] = replace(error.finding, file=shard.name)
                yield from progress.finish(ok=False)
            else:
                non_finite += _summarise_by_tensor(shard.name, hits)
                scanned_bytes += size_bytes
                yield from progress.finish(ok=not hits and not shard.fault and shard.name not in files_with_errors)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    for index, shard in enumerate(shards[:-1]):  # A long scan leaves time for a shard to shrink after it was scanned.
        try:
            require_full_length(shard)
        except WeighbridgeError as error:
            findings.setdefault(shard.name, replace(error.finding, file=shard.name))
            yield ShardFinished(index, ok=False)
    about_zeros = tuple(zero_findings(checkpoint, zeros))  # A zero tensor is judged by the other shards' tensors.
    zeroed_files = {each.file for each in errors_in(about_zeros)}
    yield from (ShardFinished(index, ok=False) for index, shard in enumerate(shards) if shard.name in zeroed_files)
    return Scan(scanned_bytes, combine_pieces(non_finite, names), tuple(findings.values()), about_zeros)


def require_full_length(shard: Shard) -> None:
    """Raise if the file has shrunk since it was opened, which reading only some of its tensors could miss."""
    if shard.size_bytes and not shard.fault:
        with open_value_reader(shard.path) as reader:
            reader.fill(memoryview(bytearray(1)), shard.size_bytes - 1)


def _tensor_to_scan(tensor: StoredTensor, names: dict[str, JoinedTensor]) -> StoredTensor | None:
    """Return the tensor with the dtype that its bytes really have, ready to be scanned for NaN and Inf.

    Return None if the tensor needs no scan, because it cannot hold such values or is meant to hold them.
    """
    if tensor.dtype.name == "uint8" and tensor.name.endswith("scales") and f"{tensor.name[:-6]}blocks" in names:
        return replace(tensor, dtype=BY_NAME["float8_e8m0fnu"])  # MXFP4's scales are labelled as bytes.
    # bitsandbytes can label packed 4-bit weights as floats.
    packed = any(f"{tensor.name}.quant_state.bitsandbytes__{kind}" in names for kind in ("nf4", "fp4"))
    is_meant = tensor.elements == 1 and tensor.name.endswith(_INFINITE_SCALARS)
    return tensor if tensor.dtype.can_be_non_finite and not packed and not is_meant else None


def _scan_shard(
    pool: ThreadPoolExecutor, path: Path, tensors: list[StoredTensor], progress: ShardProgress
) -> Job[_Hits]:
    # Only a few tasks are in flight, so that a paused scan leaves the machine to the job that paused it.
    tasks = split_into_tasks(tensors)
    in_flight: deque[tuple[Future[_Hits], int]] = deque()
    hits: list[_BadValues] = []
    stretches: list[Stretch] = []
    while True:
        while len(in_flight) < 2 * _THREADS and (task := next(tasks, None)):
            in_flight.append((pool.submit(_scan_slices, path, task), sum(piece.size_bytes for piece in task)))
        if not in_flight:
            return hits, stretches
        future, size_bytes = in_flight.popleft()
        new_hits, new_stretches = future.result()
        hits += new_hits
        stretches += new_stretches
        yield progress.advance(size_bytes)


def _scan_slices(path: Path, slices: list[Slice]) -> _Hits:
    buffer = np.empty(_BLOCK_BYTES, np.uint8)
    hits, stretches = [], []
    with open_value_reader(path) as reader:
        for piece in slices:
            dtype = piece.tensor.dtype
            position = piece.start_bytes * 8 // dtype.bits
            for block in read_blocks(reader, piece, buffer):
                for is_nan, mask in _non_finite_masks(block, dtype):
                    if count := int(np.count_nonzero(mask)):
                        first = (position + int(mask.argmax())) * dtype.block
                        hits.append(_BadValues(piece.tensor, is_nan, count * dtype.block, first))
                stretches += longest_stretches(piece.tensor, block, position * dtype.bits // 8)
                position += block.size * 8 // dtype.bits
    return hits, stretches


def is_finite(block: NDArray[np.uint8], dtype: DType) -> bool:
    """Return whether a block of stored bytes is free of NaN and Inf."""
    return not (
        block.size and dtype.can_be_non_finite and any(mask.any() for _, mask in _non_finite_masks(block, dtype))
    )


def _non_finite_masks(block: NDArray[np.uint8], dtype: DType) -> list[tuple[bool, NDArray[np.bool_]]]:
    """Return (is_nan, mask) pairs that mark a block's NaNs and Infs. The list may be empty if it has neither."""
    if dtype.scale_offsets:
        scale = BY_NAME[dtype.scale_type]
        block, dtype = (
            dtype.scale_bytes(block).reshape(-1),
            replace(scale, bits=scale.bits * len(dtype.scale_offsets), components=len(dtype.scale_offsets)),
        )
    if dtype.inf_pattern is None:
        return [(True, (block == dtype.nan_bytes[0]) | (block == dtype.nan_bytes[-1]))]
    width = dtype.bits // dtype.components // 8
    sign = 1 << (8 * width - 1)
    unsigned = block.view(f"<u{width}")
    # The largest signed pattern is the most extreme positive value, and the largest unsigned one the most
    # extreme negative value. If both are finite, so is the whole block.
    if int(block.view(f"<i{width}").max()) < dtype.inf_pattern and int(unsigned.max()) < sign + dtype.inf_pattern:
        return []
    magnitude = unsigned & (sign - 1)
    if dtype.components > 1:
        magnitude = magnitude.reshape(-1, dtype.components).max(axis=1)
    return [(True, magnitude > dtype.inf_pattern), (False, magnitude == dtype.inf_pattern)]


def _summarise_by_tensor(file: str, hits: list[_BadValues]) -> Iterator[NonFinite]:
    by_tensor: dict[StoredTensor, list[_BadValues]] = {}
    for hit in hits:
        by_tensor.setdefault(hit.tensor, []).append(hit)
    for tensor, tensor_hits in by_tensor.items():
        nan_count, first_nan = _count_and_first_position([hit for hit in tensor_hits if hit.is_nan])
        inf_count, first_inf = _count_and_first_position([hit for hit in tensor_hits if not hit.is_nan])
        yield NonFinite(tensor.name, file, nan_count, inf_count, first_nan, first_inf)


def _count_and_first_position(hits: list[_BadValues]) -> tuple[int, tuple[int, ...] | None]:
    if not hits:
        return 0, None
    return sum(hit.values for hit in hits), tuple(map(int, np.unravel_index(hits[0].first, hits[0].tensor.shape)))
