"""Streams a tensor's values in row-major blocks, however it is cut up, strided or quantised."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.api.errors import Unsupported
from weighbridge.engine.util.integers import ceil_div

from . import quants
from .checkpoint import JoinedTensor
from .dtypes import DType
from .stored import StoredTensor, ValueReader, read_values

Bytes = NDArray[np.uint8]
BLOCK_ELEMENTS = 1 << 21


def row_major_bytes(reader: ValueReader, stored: StoredTensor) -> Bytes:
    """All of a strided tensor."""
    assert stored.strides is not None
    span, width = np.empty(stored.span_bytes, np.uint8), stored.dtype.bits // 8
    reader.fill(span.data, stored.offset_bytes)
    strides = [stride * width * (size > 1) for size, stride in zip(stored.shape, stored.strides, strict=True)]
    return np.ndarray(stored.shape, f"V{width}", span, strides=strides).flatten().view(np.uint8)


class _PieceReader:
    def __init__(self, reader: ValueReader, stored: StoredTensor) -> None:
        self._reader, self._stored = reader, stored
        self._whole = None if stored.strides is None else row_major_bytes(reader, stored)

    def read(self, start: int, stop: int) -> Bytes:
        """Those of the elements from `start` to `stop` that the piece has."""
        first, last = (self._stored.dtype.size_bytes(min(max(at, 0), self._stored.elements)) for at in (start, stop))
        if self._whole is not None:
            return self._whole[first:last]
        raw = np.empty(last - first, np.uint8)
        self._reader.fill(raw.data, self._stored.offset_bytes + first)
        return raw


def block_elements(shape: tuple[int, ...]) -> int:
    """Whole rows where a row is shorter than a block. Two tensors of one shape get the same blocks."""
    row = shape[-1] if len(shape) > 1 else 0
    return BLOCK_ELEMENTS // row * row if 0 < row <= BLOCK_ELEMENTS else BLOCK_ELEMENTS


def raw_blocks(tensor: JoinedTensor) -> Iterator[Bytes]:
    if not tensor.elements:
        return
    step = block_elements(tensor.shape)
    with ExitStack() as files:
        readers = [_PieceReader(files.enter_context(read_values(part.path)), stored) for part, stored in tensor.pieces]
        if not tensor.rotary_heads:
            for start in range(0, tensor.elements, step):
                yield _read(tensor, readers, start, min(start + step, tensor.elements))
            return
        pairs = tensor.shape[0] // tensor.rotary_heads // 2
        heads = _read(tensor, readers, 0, tensor.elements).reshape(tensor.rotary_heads, pairs, 2, -1)
    whole, step_bytes = heads.swapaxes(1, 2).reshape(-1), tensor.dtype.size_bytes(step)
    for start in range(0, whole.size, step_bytes):
        yield whole[start : start + step_bytes]


def _read(tensor: JoinedTensor, readers: list[_PieceReader], start: int, stop: int) -> Bytes:
    if len(readers) == 1:
        return readers[0].read(start, stop)
    if tensor.axis == 0:
        each = tensor.elements // len(readers)
        return np.concatenate([reader.read(start - n * each, stop - n * each) for n, reader in enumerate(readers)])
    row, size_bytes = tensor.shape[1], tensor.dtype.size_bytes
    top, bottom, width = start // row, ceil_div(stop, row), row // len(readers)
    rows = np.hstack([reader.read(top * width, bottom * width).reshape(bottom - top, -1) for reader in readers])
    return rows.reshape(-1)[size_bytes(start - top * row) : size_bytes(stop - top * row)]


def has_numbers(dtype: DType) -> bool:
    """Whether `as_numbers` can read this type."""
    if dtype.block > 1:
        return quants.can_dequantise(dtype)
    return dtype.lanes == 1 and dtype.bits >= 8 and not dtype.name.startswith("type ")


def require_numbers(tensor: JoinedTensor) -> None:
    if not has_numbers(tensor.dtype):
        raise Unsupported(
            f"{tensor.name} is of {tensor.dtype.name}, whose values Weighbridge cannot read as real numbers.",
            file=tensor.file,
            tensor=tensor.name,
            remedy="Use a copy of the model in another type.",
        )


def numpy_type(name: str) -> np.dtype[Any]:
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes  # noqa: F401 - It gives numpy these names, and can take over a second to do so.
    return np.dtype(name)


def as_numbers(raw: Bytes, dtype: DType) -> NDArray[Any]:
    """float32, or float64 for the types that it would not hold."""
    if dtype.block > 1:
        return quants.dequantise(raw, dtype)
    if dtype.name == "bfloat16":  # The upper half of a float32.
        return np.left_shift(raw.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
    with np.errstate(invalid="ignore"):
        wide = np.float64 if dtype.bits >= 32 and dtype.name != "float32" else np.float32
        return raw.view(numpy_type(dtype.name)).astype(wide, copy=False)


def number_blocks(tensor: JoinedTensor) -> Iterator[NDArray[Any]]:
    require_numbers(tensor)
    return (as_numbers(raw, tensor.dtype) for raw in raw_blocks(tensor))


def numbers(tensor: JoinedTensor) -> NDArray[Any]:
    """The whole tensor, in its shape."""
    return np.concatenate([np.empty(0, np.float32), *number_blocks(tensor)]).reshape(tensor.shape)
