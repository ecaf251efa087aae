"""Streams a tensor's values in row-major blocks, whether it is split across shards, strided or quantised."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.api.errors import ShardMissing, Unsupported

from .boxes import Box, boxes
from .checkpoint import JoinedTensor, Piece
from .dtypes import Bytes, DType
from .stored import StoredTensor, ValueReader, open_value_reader

BLOCK_ELEMENTS = 1 << 21


def read_strided(reader: ValueReader, stored: StoredTensor) -> Bytes:
    """Read the whole of a non-contiguous tensor, and return its bytes in row-major order."""
    assert stored.strides is not None
    span, width = np.empty(stored.span_bytes, np.uint8), stored.dtype.bits // 8
    reader.fill(span.data, stored.offset_bytes)
    strides = [stride * width * (size > 1) for size, stride in zip(stored.shape, stored.strides, strict=True)]
    return np.ndarray(stored.shape, f"V{width}", span, strides=strides).flatten().view(np.uint8)


class _PieceReader:
    """Reads ranges of elements from one shard's piece of a tensor.

    The file is open only during a read, because a tensor can span more ranks than a process may have open files.
    """

    def __init__(self, piece: Piece) -> None:
        self._path, self._stored = piece.shard.path, piece.stored
        origin = piece.origin or (0,) * len(piece.stored.shape)
        self.box = tuple(range(at, at + size) for at, size in zip(origin, piece.stored.shape, strict=True))
        self._whole: Bytes | None = None

    def read(self, start: int, stop: int) -> Bytes:
        """Return the bytes of the piece's elements from `start` to `stop`."""
        first, last = map(self._stored.dtype.size_bytes, (start, stop))
        if self._whole is None:
            with open_value_reader(self._path) as reader:
                if self._stored.strides is None:
                    raw = np.empty(last - first, np.uint8)
                    reader.fill(raw.data, self._stored.offset_bytes + first)
                    return raw
                self._whole = read_strided(reader, self._stored)
        return self._whole[first:last]

    def copy_into(self, target: Bytes, box: Box) -> None:
        """Copy the piece's share of `box` into `target`, which is to hold the bytes of the whole box.

        The box must be contiguous in the tensor. Its share is then contiguous in the piece, and takes one read.
        """
        shared = [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, self.box, strict=True)]
        if not all(shared):
            return
        start = 0
        for part, own in zip(shared, self.box, strict=True):
            start = start * len(own) + part.start - own.start
        *rows, columns = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(shared, box, strict=True))
        column_bytes = slice(*map(self._stored.dtype.size_bytes, (columns.start, columns.stop)))
        place = target.reshape(*map(len, box[:-1]), -1)[(*rows, column_bytes)]
        place[...] = self.read(start, start + math.prod(map(len, shared))).reshape(place.shape)


def block_elements(shape: tuple[int, ...]) -> int:
    """Return how many elements to read at a time: whole rows, unless one row is larger than a block.

    The result depends only on the shape, so two tensors of one shape can be compared block by block.
    """
    row = shape[-1] if len(shape) > 1 else 0
    return BLOCK_ELEMENTS // row * row if 0 < row <= BLOCK_ELEMENTS else BLOCK_ELEMENTS


def raw_blocks(tensor: JoinedTensor) -> Iterator[Bytes]:
    """Yield the tensor's stored bytes in row-major order, one block at a time."""
    if not tensor.elements:
        return
    if not tensor.is_complete:
        message = f"Part of {tensor.name} is in a shard that is missing or unreadable."
        raise ShardMissing(message, file=tensor.file, tensor=tensor.name, remedy="`weighbridge check` names the shard.")
    step, readers = block_elements(tensor.shape), [_PieceReader(piece) for piece in tensor.pieces]
    if not tensor.rotary_heads:
        for start in range(0, tensor.elements, step):
            yield _read_joined(tensor, readers, start, min(start + step, tensor.elements))
        return
    pairs = tensor.shape[0] // tensor.rotary_heads // 2
    heads = _read_joined(tensor, readers, 0, tensor.elements).reshape(tensor.rotary_heads, pairs, 2, -1)
    whole, step_bytes = heads.swapaxes(1, 2).reshape(-1), tensor.dtype.size_bytes(step)
    for start in range(0, whole.size, step_bytes):
        yield whole[start : start + step_bytes]


def _read_joined(tensor: JoinedTensor, readers: list[_PieceReader], start: int, stop: int) -> Bytes:
    """Return the bytes of the joined tensor's elements from `start` to `stop`, gathered from its pieces."""
    if len(readers) == 1:
        return readers[0].read(start, stop)
    raw, filled = np.empty(tensor.dtype.size_bytes(stop - start), np.uint8), 0
    for box in boxes(tensor.shape, start, stop):
        target = raw[filled : filled + tensor.dtype.size_bytes(math.prod(map(len, box)))]
        for reader in readers:
            reader.copy_into(target, box)
        filled += target.size
    return raw


def is_decodable(dtype: DType) -> bool:
    """Return whether values of this dtype can be decoded to real numbers."""
    if dtype.block > 1:
        return dtype.dequantise is not None
    return dtype.components == 1 and dtype.bits >= 8 and dtype.is_known


def require_decodable(tensor: JoinedTensor) -> None:
    """Raise `Unsupported` unless the tensor's values can be decoded to real numbers."""
    if not is_decodable(tensor.dtype):
        raise Unsupported(
            f"{tensor.name} has the dtype {tensor.dtype.name}, whose values Weighbridge cannot read as real numbers.",
            file=tensor.file,
            tensor=tensor.name,
            remedy="Use a copy of the model in another dtype.",
        )


def numpy_type(name: str) -> np.dtype[Any]:
    """Return the numpy dtype of this name, which may be bfloat16 or a float8 type."""
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes  # noqa: F401 - Registers these types with numpy, which can take over a second.
    return np.dtype(name)


def decode_values(raw: Bytes, dtype: DType) -> NDArray[Any]:
    """Decode stored bytes to a flat float32 array, or to float64 for the dtypes that float32 cannot hold exactly."""
    if dtype.dequantise:
        with np.errstate(all="ignore"):
            return dtype.dequantise(raw.reshape(-1, dtype.bits // 8), dtype).reshape(-1)
    if dtype.name == "bfloat16":  # The upper half of a float32.
        return np.left_shift(raw.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
    with np.errstate(invalid="ignore"):
        result_type = np.float64 if dtype.bits >= 32 and dtype.name != "float32" else np.float32
        return raw.view(numpy_type(dtype.name)).astype(result_type, copy=False)


def value_blocks(tensor: JoinedTensor) -> Iterator[NDArray[Any]]:
    """Return an iterator over the tensor's values as floats, one flat block at a time."""
    require_decodable(tensor)
    return (decode_values(raw, tensor.dtype) for raw in raw_blocks(tensor))


def read_values(tensor: JoinedTensor) -> NDArray[Any]:
    """Read the whole tensor into memory as floats, in its own shape."""
    return np.concatenate([np.empty(0, np.float32), *value_blocks(tensor)]).reshape(tensor.shape)
