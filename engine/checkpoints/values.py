"""Streams a tensor's values in row-major blocks, whether it is split across shards, strided or quantised."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.api.errors import Unsupported
from weighbridge.engine.util.integers import ceil_div

from .checkpoint import JoinedTensor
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
    """Reads ranges of elements from one shard's piece of a tensor."""

    def __init__(self, reader: ValueReader, stored: StoredTensor) -> None:
        self._reader, self._stored = reader, stored
        self._whole = None if stored.strides is None else read_strided(reader, stored)

    def read(self, start: int, stop: int) -> Bytes:
        """Return the bytes of the elements from `start` to `stop`, clipped to the piece's own size."""
        first, last = (self._stored.dtype.size_bytes(min(max(at, 0), self._stored.elements)) for at in (start, stop))
        if self._whole is not None:
            return self._whole[first:last]
        raw = np.empty(last - first, np.uint8)
        self._reader.fill(raw.data, self._stored.offset_bytes + first)
        return raw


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
    step = block_elements(tensor.shape)
    with ExitStack() as files:
        readers = [
            _PieceReader(files.enter_context(open_value_reader(shard.path)), stored) for shard, stored in tensor.pieces
        ]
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
    if tensor.axis == 0:
        piece_elements = tensor.elements // len(readers)
        return np.concatenate(
            [reader.read(start - n * piece_elements, stop - n * piece_elements) for n, reader in enumerate(readers)]
        )
    row, size_bytes = tensor.shape[1], tensor.dtype.size_bytes
    top, bottom, width = start // row, ceil_div(stop, row), row // len(readers)
    rows = np.hstack([reader.read(top * width, bottom * width).reshape(bottom - top, -1) for reader in readers])
    return rows.reshape(-1)[size_bytes(start - top * row) : size_bytes(stop - top * row)]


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
