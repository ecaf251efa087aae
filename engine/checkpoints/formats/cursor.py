"""Walks a binary header of unknown length. Every length is checked against the file before anything is read."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

from weighbridge.engine.api.errors import PartTruncated
from weighbridge.engine.checkpoints import limits


class Cursor:
    def __init__(self, path: Path, file: BinaryIO, size_bytes: int) -> None:
        self.path, self.size_bytes = path, size_bytes
        self.position = 0
        self._file = file
        self._data = bytearray()

    def take(self, count: int) -> bytes:
        start = self.position
        self._reach(start + count)
        self.position += count
        return bytes(self._data[start : self.position])

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def strings(self, count: int, length_code: str, trailing_bytes: int = 0) -> bytes:
        """The bytes of `count` strings, each behind its length. A vocabulary has 400,000, so this loop is kept bare."""
        length = struct.Struct(f"<{length_code}")
        start = at = self.position
        extra, read_length, data = length.size + trailing_bytes, length.unpack_from, self._data
        self._reach(start + count * extra)
        for _ in range(count):
            if at + extra > len(data):
                self._reach(at + extra)
            at += extra + read_length(data, at)[0]
        return self.take(at - start)

    def _reach(self, end: int) -> None:
        if end <= len(self._data):
            return
        if end <= self.size_bytes:
            limits.require(self.path, end, limits.HEADER_BYTES, "bytes of header")
            self._file.seek(len(self._data))
            self._data += self._file.read(
                max(end, min(2 * len(self._data), limits.HEADER_BYTES), 1 << 16) - len(self._data)
            )
        if end > len(self._data):
            raise PartTruncated(
                f"{self.path.name} is cut short, or damaged: it ends inside its header.", file=self.path
            )


def split_strings(data: bytes, length_code: str, trailing_bytes: int = 0) -> list[tuple[bytes, bytes]]:
    """What `Cursor.strings` took: each string, and the bytes that trail it."""
    length, at, found = struct.Struct(f"<{length_code}"), 0, []
    while at < len(data):
        end = at + length.size + length.unpack_from(data, at)[0]
        found.append((data[at + length.size : end], data[end : end + trailing_bytes]))
        at = end + trailing_bytes
    return found
