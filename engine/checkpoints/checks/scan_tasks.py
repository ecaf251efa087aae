"""Divides a scan into tasks of similar size, and reads each task's bytes in blocks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.checkpoints.dtypes import DType
from weighbridge.engine.checkpoints.stored import StoredTensor, ValueReader
from weighbridge.engine.checkpoints.values import read_strided

_TASK_BYTES = 1 << 23  # Under a tenth of a second even from a hard disk, which bounds the wait on Cancel.
_TASK_SLICES = 1024


class Slice(NamedTuple):
    """A range of one tensor's bytes."""

    tensor: StoredTensor
    start_bytes: int
    size_bytes: int


def split_into_tasks(tensors: list[StoredTensor]) -> Iterator[list[Slice]]:
    """Divide the tensors into tasks of similar size, by splitting large tensors and batching small ones."""
    task: list[Slice] = []
    task_bytes = 0
    for tensor in tensors:
        step = max(tensor.size_bytes, 1) if tensor.strides else _round_down_to_blocks(_TASK_BYTES, tensor.dtype)
        for start in range(0, tensor.size_bytes, step):
            task.append(Slice(tensor, start, min(step, tensor.size_bytes - start)))
            task_bytes += task[-1].size_bytes
            if task_bytes >= _TASK_BYTES or len(task) >= _TASK_SLICES:
                yield task
                task, task_bytes = [], 0
    if task:
        yield task


def _round_down_to_blocks(size_bytes: int, dtype: DType) -> int:
    return size_bytes - size_bytes % (dtype.bits // 8)


def read_blocks(reader: ValueReader, piece: Slice, buffer: NDArray[np.uint8]) -> Iterator[NDArray[np.uint8]]:
    """Yield the slice's bytes in row-major order. Each block may reuse `buffer`, and is valid until the next."""
    tensor, step = piece.tensor, _round_down_to_blocks(buffer.size, piece.tensor.dtype)
    whole = None if tensor.strides is None else read_strided(reader, tensor)
    for start in range(0, piece.size_bytes, step):
        if whole is None:
            block = buffer[: min(step, piece.size_bytes - start)]
            reader.fill(block.data, tensor.offset_bytes + piece.start_bytes + start)
        yield block if whole is None else whole[start : start + step]
