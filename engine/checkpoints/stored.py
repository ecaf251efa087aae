"""Describes where tensors are stored in a file, whatever its format, and reads their bytes."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from weighbridge.engine.api.errors import ShardTruncated, WeighbridgeError, reporting_read_errors
from weighbridge.engine.api.findings import Finding

from . import limits
from .dtypes import DType


@dataclass(frozen=True, slots=True)
class StoredTensor:
    """One tensor's place in a file. `strides` counts elements, and is None for a contiguous row-major tensor."""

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
        """Return the number of bytes from the first element to the end of the last, including any gaps."""
        if self.strides is None or not self.elements:
            return self.size_bytes
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.dtype.bits // 8


@dataclass(frozen=True, slots=True)
class FileContents:
    """What a format's reader finds in one file's header."""

    tensors: tuple[StoredTensor, ...]
    findings: tuple[Finding, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class Shard:
    """One weights file of a checkpoint. `name` is its path relative to the checkpoint's folder.

    If the file could not be read, `fault` is the error, and the shard has no format and no tensors.
    """

    name: str
    path: Path
    size_bytes: int
    format: str | None = None
    tensors: tuple[StoredTensor, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict)
    fault: WeighbridgeError | None = None

    def with_fault(self, fault: WeighbridgeError) -> "Shard":
        """Return this shard marked as unreadable because of `fault`."""
        return Shard(self.name, self.path, self.size_bytes, fault=fault)

    def tied_tensors(self) -> dict[str, str]:
        """Map the name of each tensor that shares its bytes with an earlier tensor to that earlier tensor's name."""
        first_names: dict[tuple[object, ...], str] = {}
        ties = {}
        for tensor in self.tensors:
            view = (tensor.offset_bytes, tensor.shape, tensor.strides, tensor.dtype.name)
            if tensor.elements and first_names.setdefault(view, tensor.name) != tensor.name:
                ties[tensor.name] = first_names[view]
        return ties


class ValueReader:
    """Reads a file's bytes into the caller's buffers.

    The file is not memory-mapped, so one that shrinks gives an error instead of SIGBUS, and RAM use stays flat.
    """

    def __init__(self, path: Path, file: io.FileIO) -> None:
        self._path = path
        self._file = file

    def fill(self, buffer: memoryview, offset_bytes: int) -> None:
        """Fill all of `buffer` from `offset_bytes` on. Raises `ShardTruncated` if the file ends first."""
        self._file.seek(offset_bytes)
        while buffer.nbytes:
            if not (count := self._file.readinto(buffer)):
                raise ShardTruncated(
                    f"{self._path.name} became shorter while it was being read.",
                    file=self._path,
                    remedy="Wait for whatever is writing it to finish, then open it again.",
                )
            buffer = buffer[count:]


@contextmanager
def open_value_reader(path: Path) -> Iterator[ValueReader]:
    """Open a file to read tensor values from it. An error of the operating system becomes `CannotOpen`."""
    with reporting_read_errors(path), io.FileIO(path) as file:
        yield ValueReader(path, file)


def truncation_error(path: Path, missing_bytes: int, *, at_least: bool = False) -> ShardTruncated:
    """Build the error for a file that is `missing_bytes` shorter than its header says."""
    amount = f"{'at least ' if at_least else ''}{missing_bytes:,} byte{'' if missing_bytes == 1 else 's'}"
    return ShardTruncated(f"{path.name} is cut short by {amount}.", file=path)


def are_valid_sizes(values: object) -> bool:
    """Return whether `values` is a valid shape, or valid strides or offsets: a few non-negative 64-bit integers."""
    return (
        isinstance(values, list | tuple)
        and len(values) <= limits.MAX_NESTING
        and all(type(value) is int and 0 <= value < 2**63 for value in values)
    )
