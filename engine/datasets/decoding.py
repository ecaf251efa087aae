"""Detects a text file's encoding, and reads the file piece by piece."""

import codecs
import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from weighbridge.engine.api.errors import BadRequest, LimitExceeded

MAX_RECORD_CHARACTERS = 8_000_000

# Detection is limited to the encodings that editors save. Otherwise chardet takes short Western texts for Baltic ones.
_COMMON_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "cp866", "koi8-r"),
    *("gb18030", "big5", "cp932", "euc-jp", "iso2022-jp", "cp949"),
)
_SAMPLE_BYTES = 1 << 16
_AS_NUL = "weighbridge.nul"
"""An error handler that marks undecodable bytes, so that they can be reported with their line."""
codecs.register_error(_AS_NUL, lambda error: ("\0", error.end))


def detect_encoding(raw: bytes, max_bytes: int) -> str:
    """Return the encoding that the first `max_bytes` of `raw` are most likely in."""
    import chardet

    return chardet.detect(raw, max_bytes=max_bytes, include_encodings=_COMMON_ENCODINGS)["encoding"] or "utf-8"


class TextFile:
    """An open file's text, without a BOM and with every line ending as "\\n". Reading raises on what is not text."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path = path
        self.encoding = codecs.lookup(detect_encoding(_sample(file), 2 * _SAMPLE_BYTES)).name
        self._text = io.TextIOWrapper(file, self.encoding, errors=_AS_NUL)
        self.rewind()

    def rewind(self) -> None:
        self._text.seek(0)
        self._line = 1
        if self._text.read(1) != "\ufeff":
            self._text.seek(0)

    def read(self, characters: int) -> str:
        return self._checked(self._text.read(characters))

    def lines(self) -> Iterator[str]:
        while line := self._text.readline(MAX_RECORD_CHARACTERS + 1):
            if len(line) > MAX_RECORD_CHARACTERS and "\0" not in line:
                raise record_too_long(self.path, f"Line {self._line}")
            yield self._checked(line)

    def _checked(self, text: str) -> str:
        if (position := text.find("\0")) >= 0:
            line = self._line + text.count("\n", 0, position)
            message = f"Line {line} of {self.path.name} is not text: it has NUL bytes, or is not valid {self.encoding}."
            remedy = "Save the file as UTF-8. Unpack it if it is compressed, and export a spreadsheet as CSV."
            raise BadRequest(message, file=self.path, remedy=remedy)
        self._line += text.count("\n")
        return text


def record_too_long(path: Path, location: str) -> LimitExceeded:
    message = f"{location} of {path.name} is past the limit of {MAX_RECORD_CHARACTERS:,} characters in one record."
    return LimitExceeded(message, file=path, remedy="Split it into shorter examples, one on each line.")


def _sample(file: BinaryIO) -> bytes:
    """Return a sample for detecting the encoding. Leading ASCII is skipped, as it is the same in most encodings."""
    first = part = file.read(_SAMPLE_BYTES)
    while part and part.isascii() and b"\0" not in part:
        part = file.read(_SAMPLE_BYTES)
    return (part or first) + file.read(2 * _SAMPLE_BYTES)
