"""One GGUF file. The gguf package's reader builds an array for every token, and cannot name a file's fault."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from weighbridge.engine.api.errors import BadHeader, SplitsConcatenated, Unsupported, WrongTensorSize
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.dtypes import DType
from weighbridge.engine.checkpoints.quants import TYPES
from weighbridge.engine.checkpoints.stored import Contents, StoredTensor, cut_short
from weighbridge.engine.util.integers import rounded_up
from weighbridge.engine.util.units import format_shape

from .cursor import Cursor, split_strings

NAME = "gguf"
_MAGIC = b"GGUF"
_CODES = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9


@dataclass(frozen=True, slots=True)
class Array:
    """Left undecoded until somebody wants it."""

    type: int
    count: int
    data: bytes

    def items(self) -> list[Any]:
        if self.type == _STRING:
            return [text.decode(errors="replace") for text, _ in split_strings(self.data, "Q")]
        return list(struct.unpack(f"<{self.count}{_CODES[self.type]}", self.data)) if self.type in _CODES else []


def matches(head: bytes) -> bool:
    return head.startswith(_MAGIC)


def read(path: Path, file: BinaryIO, size_bytes: int) -> Contents:
    cursor = Cursor(path, file, size_bytes)
    _, version, tensor_count, key_count = cursor.unpack("4sIQQ")
    if version not in (2, 3):
        kind = "big-endian GGUF" if version and not version & 0xFFFF else f"version {version} of GGUF"
        remedy = "Download a current little-endian copy, or convert the model again."
        raise Unsupported(
            f"{path.name} is {kind}, which neither llama.cpp nor Weighbridge reads here.", file=path, remedy=remedy
        )
    limits.require(path, max(tensor_count, key_count), limits.TENSORS, "tensors or keys")
    metadata = _unique(path, "key", [(_string(cursor), _value(cursor, *cursor.unpack("I"))) for _ in range(key_count)])
    entries = _unique(path, "tensor", [_entry(cursor) for _ in range(tensor_count)])
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment < 1 or alignment & (alignment - 1):
        raise BadHeader(f"The alignment of {path.name} is not a power of two.", file=path)

    def padded(offset_bytes: int) -> int:
        return rounded_up(offset_bytes, alignment)

    start, end, tensors = padded(cursor.position), cursor.position, []
    following = [*(start + offset for _, _, offset in entries.values()), size_bytes][1:]
    for (name, (shape, type_id, offset)), next_start in zip(entries.items(), following, strict=True):
        if start + offset != padded(end):
            raise BadHeader(f"In {path.name}, {name} does not follow the data before it.", file=path, tensor=name)
        dtype = TYPES.get(type_id) or _unknown_type(type_id, shape, next_start - start - offset)
        if type_id in TYPES and (shape[-1] if shape else 1) % dtype.block:
            message = f"In {path.name}, the rows of {name} {format_shape(shape)} are not whole blocks of {dtype.name}."
            raise WrongTensorSize(message, file=path, tensor=name)
        tensors.append(StoredTensor(name, dtype, shape, start + offset))
        end = start + offset + tensors[-1].size_bytes
    if end > size_bytes:
        raise cut_short(path, end - size_bytes)
    for boundary in {end, padded(end)}:
        if boundary < size_bytes and file.seek(boundary) and file.read(4) == _MAGIC:
            message = f"{path.name} is GGUF splits that were concatenated, not merged. It reads as the first alone."
            raise SplitsConcatenated(message, file=path)
    return Contents(tuple(tensors), metadata=metadata)


def _unknown_type(type_id: int, shape: tuple[int, ...], room_bytes: int) -> DType:
    """New types keep appearing. Such a tensor is taken as one block that fills its room."""
    return DType(f"type {type_id}", 8 * max(room_bytes, 0), block=max(math.prod(shape), 1))


def _unique(path: Path, what: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise BadHeader(f"{path.name} has the {what} {name} twice.", file=path)
        found[name] = value
    return found


def _string(cursor: Cursor) -> str:
    return cursor.take(*cursor.unpack("Q")).decode(errors="replace")


def _entry(cursor: Cursor) -> tuple[str, tuple[tuple[int, ...], int, int]]:
    name, (dimensions,) = _string(cursor), cursor.unpack("I")
    if dimensions > 4:
        raise BadHeader(f"In {cursor.path.name}, {name} has {dimensions:,} dimensions.", file=cursor.path, tensor=name)
    *sizes, type_id, offset = cursor.unpack(f"{dimensions}QIQ")
    if math.prod(size or 1 for size in sizes) >= 2**63:
        raise BadHeader(f"In {cursor.path.name}, {name} has an impossible shape.", file=cursor.path, tensor=name)
    return name, (tuple(reversed(sizes)), type_id, offset)


def _value(cursor: Cursor, type_id: int, depth: int = 0) -> Any:
    if type_id in _CODES:
        return cursor.unpack(_CODES[type_id])[0]
    if type_id == _STRING:
        return _string(cursor)
    if type_id != _ARRAY:
        raise BadHeader(f"The metadata of {cursor.path.name} has the unknown type {type_id}.", file=cursor.path)
    item_type, count = cursor.unpack("IQ")
    if item_type in _CODES:
        return Array(item_type, count, cursor.take(count * struct.calcsize(_CODES[item_type])))
    if item_type == _STRING:
        return Array(item_type, count, cursor.strings(count, "Q"))
    limits.require(cursor.path, depth + 1, limits.NESTING, "levels of nesting")
    for _ in range(count):
        _value(cursor, item_type, depth + 1)
    return Array(item_type, count, b"")
