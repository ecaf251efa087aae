"""Where tensors lie on disk, whatever the format."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from weighbridge.engine.api.errors import PartTruncated, WeighbridgeError, reading
from weighbridge.engine.api.findings import Finding

from . import limits
from .dtypes import DType


@dataclass(frozen=True, slots=True)
class StoredTensor:
    """`strides`, in elements, is None for a contiguous row-major tensor."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    offset_bytes: int
    strides: tuple[int, ...] | None = None

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.dtype.size_bytes(self.elements)

    @property
    def span_bytes(self) -> int:
        """From the first element to the end of the last."""
        if self.strides is None or not self.elements:
            return self.size_bytes
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.dtype.bits // 8


@dataclass(frozen=True, slots=True)
class Contents:
    """What a format's reader makes of one file."""

    tensors: tuple[StoredTensor, ...]
    findings: tuple[Finding, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class Part:
    """One file of a set. `name` is its path in the set's folder. With a `fault`, it has no format and no tensors."""

    name: str
    path: Path
    size_bytes: int
    format: str | None = None
    tensors: tuple[StoredTensor, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict)
    fault: WeighbridgeError | None = None

    def spoilt_by(self, fault: WeighbridgeError) -> "Part":
        return Part(self.name, self.path, self.size_bytes, fault=fault)

    def ties(self) -> dict[str, str]:
        """Each tensor that is the very same bytes as an earlier one, and that one's name."""
        owners: dict[tuple[object, ...], str] = {}
        ties = {}
        for tensor in self.tensors:
            view = (tensor.offset_bytes, tensor.shape, tensor.strides, tensor.dtype.name)
            if tensor.elements and owners.setdefault(view, tensor.name) != tensor.name:
                ties[tensor.name] = owners[view]
        return ties


class ValueReader:
    """Reads into the caller's buffers. Unlike a mapping, this survives a file that shrinks, and keeps RAM flat."""

    def __init__(self, path: Path, file: io.FileIO) -> None:
        self._path = path
        self._file = file

    def fill(self, buffer: memoryview, offset_bytes: int) -> None:
        self._file.seek(offset_bytes)
        while buffer.nbytes:
            if not (count := self._file.readinto(buffer)):
                raise PartTruncated(
                    f"{self._path.name} became shorter while it was being read.",
                    file=self._path,
                    remedy="Wait for whatever is writing it to finish, then open it again.",
                )
            buffer = buffer[count:]


@contextmanager
def read_values(path: Path) -> Iterator[ValueReader]:
    with reading(path), io.FileIO(path) as file:
        yield ValueReader(path, file)


def cut_short(path: Path, missing_bytes: int, *, at_least: bool = False) -> PartTruncated:
    amount = f"{'at least ' if at_least else ''}{missing_bytes:,} byte{'' if missing_bytes == 1 else 's'}"
    return PartTruncated(f"{path.name} is cut short by {amount}.", file=path)


def are_sizes(values: object) -> bool:
    """Whether this is a short sequence of unsigned 64-bit integers, as shapes, strides and offsets must be."""
    return (
        isinstance(values, list | tuple)
        and len(values) <= limits.NESTING
        and all(type(value) is int and 0 <= value < 2**63 for value in values)
    )
