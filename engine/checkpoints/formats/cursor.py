"""Reads a binary header of unknown length."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

from weighbridge.engine.api.errors import ShardTruncated
from weighbridge.engine.checkpoints import limits


class Cursor:
    """A position in a file's header. Every length is checked against the file's size before anything is read."""

    def __init__(self, path: Path, file: BinaryIO, size_bytes: int) -> None:
        self.path, self.size_bytes = path, size_bytes
        self.position = 0
        self._file = file
        self._data = bytearray()

    def read_bytes(self, count: int) -> bytes:
        """Return the next `count` bytes, and move past them."""
        start = self.position
        self._buffer_up_to(start + count)
        self.position += count
        return bytes(self._data[start : self.position])

    def unpack(self, layout: str) -> tuple[Any, ...]:
        """Read little-endian values in the `struct` format `layout`, and move past them."""
        return struct.unpack(f"<{layout}", self.read_bytes(struct.calcsize(f"<{layout}")))

    def read_strings(self, count: int, length_code: str, trailing_bytes: int = 0) -> bytes:
        """Move past `count` length-prefixed strings, and return their undecoded bytes for `split_strings`.

        `length_code` is the prefix's `struct` code, and `trailing_bytes` follow each string. A vocabulary can have
        400,000 strings, so the loop does as little as it can.
        """
        length = struct.Struct(f"<{length_code}")
        start = offset = self.position
        fixed_bytes, read_length, data = length.size + trailing_bytes, length.unpack_from, self._data
        self._buffer_up_to(start + count * fixed_bytes)
        for _ in range(count):
            if offset + fixed_bytes > len(data):
                self._buffer_up_to(offset + fixed_bytes)
            offset += fixed_bytes + read_length(data, offset)[0]
        return self.read_bytes(offset - start)

    def _buffer_up_to(self, end: int) -> None:
        """Make sure that the file is buffered up to byte `end`. Raises `ShardTruncated` if it is shorter."""
        if end <= len(self._data):
            return
        if end <= self.size_bytes:
            limits.require_at_most(self.path, end, limits.MAX_HEADER_BYTES, "bytes of header")
            self._file.seek(len(self._data))
            self._data += self._file.read(
                max(end, min(2 * len(self._data), limits.MAX_HEADER_BYTES), 1 << 16) - len(self._data)
            )
        if end > len(self._data):
            raise ShardTruncated(
                f"{self.path.name} is cut short, or damaged: it ends inside its header.", file=self.path
            )


def split_strings(data: bytes, length_code: str, trailing_bytes: int = 0) -> list[tuple[bytes, bytes]]:
    """Split the result of `Cursor.read_strings` into pairs of a string and the bytes that follow it."""
    length, offset, found = struct.Struct(f"<{length_code}"), 0, []
    while offset < len(data):
        end = offset + length.size + length.unpack_from(data, offset)[0]
        found.append((data[offset + length.size : end], data[end : end + trailing_bytes]))
        offset = end + trailing_bytes
    return found
