"""Reads one GGUF file.

The gguf package's reader is not used, because it builds an array for every token and cannot say what is wrong with a
damaged file.
"""

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from weighbridge.engine.api.errors import BadHeader, SplitsConcatenated, Unsupported, WrongTensorSize
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.dtypes import DType
from weighbridge.engine.checkpoints.stored import FileContents, StoredTensor, truncation_error
from weighbridge.engine.util.integers import rounded_up
from weighbridge.engine.util.units import format_shape

from .cursor import Cursor
from .format import Format
from .ggml_types import TYPES

_MAGIC = b"GGUF"
_STRUCT_CODES = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_TYPE_NAMES = ("u8", "i8", "u16", "i16", "u32", "i32", "f32", "bool", "string", "array", "u64", "i64", "f64")


@dataclass(frozen=True, slots=True)
class Array:
    """An array in the metadata. It stays undecoded until it is needed, because a vocabulary is large."""

    type: int
    count: int
    data: bytes

    def strings(self) -> list[bytes]:
        """Split an array of strings, without decoding them. There may be 400,000, so the loop does little."""
        data, read_length, end, found = self.data, struct.Struct("<Q").unpack_from, 0, []
        for _ in range(self.count):
            start = end + 8
            end = start + read_length(data, end)[0]
            found.append(data[start:end])
        return found

    def items(self) -> list[Any]:
        """Decode the array. An array of arrays gives an empty list."""
        if self.type == _STRING:
            return [text.decode(errors="replace") for text in self.strings()]
        return (
            list(struct.unpack(f"<{self.count}{_STRUCT_CODES[self.type]}", self.data))
            if self.type in _STRUCT_CODES
            else []
        )


class Metadata(dict[str, Any]):
    """A file's keys and values. llama.cpp is strict about a value's type, so `types` has each key's, such as `u32`."""

    def __init__(self, entries: dict[str, tuple[str, Any]]) -> None:
        super().__init__({key: value for key, (_, value) in entries.items()})
        self.types = {key: type_name for key, (type_name, _) in entries.items()}


def matches(head: bytes) -> bool:
    return head.startswith(_MAGIC)


def read(path: Path, file: BinaryIO, size_bytes: int) -> FileContents:
    cursor = Cursor(path, file, size_bytes)
    _, version, tensor_count, key_count = cursor.unpack("4sIQQ")
    if version not in (2, 3):
        kind = "big-endian GGUF" if version and not version & 0xFFFF else f"version {version} of GGUF"
        remedy = "Download a current little-endian copy, or convert the model again."
        raise Unsupported(
            f"{path.name} is {kind}, which neither llama.cpp nor Weighbridge reads on this machine.",
            file=path,
            remedy=remedy,
        )
    limits.require_at_most(path, max(tensor_count, key_count), limits.MAX_TENSORS, "tensors or keys")
    metadata = Metadata(_unique_dict(path, "key", [_read_metadata_entry(cursor) for _ in range(key_count)]))
    entries = _unique_dict(path, "tensor", [_read_tensor_entry(cursor) for _ in range(tensor_count)])
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment < 1 or alignment & (alignment - 1):
        raise BadHeader(
            f"The header of {path.name} is invalid: general.alignment is not a power of two, so the tensors cannot be "
            "located.",
            file=path,
        )

    def padded(offset_bytes: int) -> int:
        return rounded_up(offset_bytes, alignment)

    start, end, tensors = padded(cursor.position), cursor.position, []
    next_starts = [*(start + offset for _, _, offset in entries.values()), size_bytes][1:]
    for (name, (shape, type_id, offset)), next_start in zip(entries.items(), next_starts, strict=True):
        if start + offset != padded(end):
            raise BadHeader(
                f"The header of {path.name} is invalid: the tensor {name} does not start where the previous data ends.",
                file=path,
                tensor=name,
            )
        dtype = TYPES.get(type_id) or _unknown_type(type_id, shape, next_start - start - offset)
        if type_id in TYPES and (shape[-1] if shape else 1) % dtype.block:
            message = (
                f"In {path.name}, the tensor {name} cannot be decoded: its shape is {format_shape(shape)}, but "
                f"{dtype.name} needs a row length that is a multiple of {dtype.block}, its block size."
            )
            raise WrongTensorSize(message, file=path, tensor=name)
        tensors.append(StoredTensor(name, dtype, shape, start + offset))
        end = start + offset + tensors[-1].size_bytes
    if end > size_bytes:
        raise truncation_error(path, end - size_bytes)
    for boundary in {end, padded(end)}:
        if boundary < size_bytes and file.seek(boundary) and file.read(4) == _MAGIC:
            message = (
                f"{path.name} consists of GGUF shards that were concatenated instead of merged. "
                "Only the first of them would be loaded."
            )
            raise SplitsConcatenated(message, file=path)
    return FileContents(tuple(tensors), metadata=metadata)


def _unknown_type(type_id: int, shape: tuple[int, ...], available_bytes: int) -> DType:
    """Return a placeholder dtype for a ggml type id that Weighbridge does not know.

    It treats the whole tensor as one block of `available_bytes`, the space up to the next tensor.
    """
    return DType(f"type {type_id}", 8 * max(available_bytes, 0), block=max(math.prod(shape), 1), is_known=False)


def _unique_dict(path: Path, noun: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dict from `pairs`. Raises `BadHeader` if a name occurs twice."""
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise BadHeader(f"{path.name} has the {noun} {name} twice.", file=path)
        found[name] = value
    return found


def _read_string(cursor: Cursor) -> str:
    return cursor.read_bytes(*cursor.unpack("Q")).decode(errors="replace")


def _read_metadata_entry(cursor: Cursor) -> tuple[str, tuple[str, Any]]:
    """Read one key, and its value's type and the value. An array's type is written like `u32[]`."""
    key, (type_id,) = _read_string(cursor), cursor.unpack("I")
    value = _read_value(cursor, type_id)
    return key, (f"{_TYPE_NAMES[value.type]}[]" if isinstance(value, Array) else _TYPE_NAMES[type_id], value)


def _read_tensor_entry(cursor: Cursor) -> tuple[str, tuple[tuple[int, ...], int, int]]:
    """Read one tensor's name, and its shape, type id and offset."""
    name, (dimensions,) = _read_string(cursor), cursor.unpack("I")
    if dimensions > 4:
        raise BadHeader(
            f"In {cursor.path.name}, the tensor {name} has {dimensions:,} dimensions, but GGUF allows at most 4.",
            file=cursor.path,
            tensor=name,
        )
    *sizes, type_id, offset = cursor.unpack(f"{dimensions}QIQ")
    if math.prod(size or 1 for size in sizes) >= 2**63:
        raise BadHeader(f"In {cursor.path.name}, {name} has an impossible shape.", file=cursor.path, tensor=name)
    return name, (tuple(reversed(sizes)), type_id, offset)


def _read_value(cursor: Cursor, type_id: int, depth: int = 0) -> Any:
    if type_id in _STRUCT_CODES:
        return cursor.unpack(_STRUCT_CODES[type_id])[0]
    if type_id == _STRING:
        return _read_string(cursor)
    item_type, count = cursor.unpack("IQ") if type_id == _ARRAY else (type_id, 0)
    if item_type >= len(_TYPE_NAMES):
        raise BadHeader(f"The metadata of {cursor.path.name} has the unknown type {item_type}.", file=cursor.path)
    if item_type in _STRUCT_CODES:
        return Array(item_type, count, cursor.read_bytes(count * struct.calcsize(_STRUCT_CODES[item_type])))
    if item_type == _STRING:
        return Array(item_type, count, cursor.read_strings(count, "Q"))
    limits.require_at_most(cursor.path, depth + 1, limits.MAX_NESTING, "levels of nesting")
    for _ in range(count):
        _read_value(cursor, item_type, depth + 1)
    return Array(item_type, count, b"")


FORMAT = Format("gguf", "GGUF", (".gguf",), matches, read, is_self_contained=True)
