"""Reads the records of a JSON or JSONL file one at a time, without holding the whole file."""

import json
import re
from collections.abc import Iterator
from typing import Any

from weighbridge.engine.api.errors import BadJson

from .decoding import MAX_RECORD_CHARACTERS, TextFile, record_too_long

_READ_CHARACTERS = 1 << 16
_LONGEST_LITERAL = len(r'"\ud83d\ude00"')
"""An error this near the end of what has been read may only mean that an escape or a keyword is cut in two."""
_NOT_SPACE = re.compile(r"[^\s\ufeff]")  # Files that were joined keep their BOMs.
_DECODER = json.JSONDecoder()


def json_records(file: TextFile) -> Iterator[tuple[str, Any]]:
    """Yield each record with its location. The file is one array of records, or records that follow each other."""
    cursor = _Cursor(file)
    if not cursor.take("["):
        while cursor.peek():
            yield f"Line {cursor.line}", cursor.value()
        return
    number = 0
    while not cursor.take("]"):
        if number and not cursor.take(","):
            raise cursor.error("a comma or the array's closing bracket is missing")
        number += 1
        cursor.peek()
        yield f"Record {number} (line {cursor.line})", cursor.value()
    if cursor.peek():
        raise cursor.error("more follows the end of the array")


class _Cursor:
    """A position in a file, with the text after it that has been read so far."""

    def __init__(self, file: TextFile) -> None:
        self._file, self._text, self._position = file, "", 0
        self.line = 1

    def peek(self) -> str:
        """Skip white space, and return the next character, or "" at the end of the file."""
        while not (match := _NOT_SPACE.search(self._text, self._position)):
            self._advance_to(len(self._text))
            if not self._read_more():
                return ""
        self._advance_to(match.start())
        return match[0]

    def take(self, character: str) -> bool:
        """Move past the next character if it is this one, and return whether it was."""
        found = self.peek() == character
        self._position += found
        return found

    def value(self) -> Any:
        """Parse the value that starts here, reading more of the file until it is whole."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                line = self.line + self._text.count("\n", self._position, error.pos)
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_LITERAL
                if may_go_on and self._read_more():
                    continue
                raise self.error(_cause(error) + f" in line {line}" * (line > self.line)) from error
            except (ValueError, RecursionError) as error:
                raise self.error("it is nested too deeply, or has a number that is too long") from error
            self._advance_to(end)
            return value

    def error(self, cause: str) -> BadJson:
        path = self._file.path
        message = f"Line {self.line} of {path.name} is not valid JSON: {cause}."
        return BadJson(message, file=path, remedy="Correct or remove the record that starts in that line.")

    def _advance_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """Double the text that is at hand, and return whether the file had any more."""
        rest = self._text[self._position :]
        if not (room := MAX_RECORD_CHARACTERS - len(rest)):
            raise record_too_long(self._file.path, f"Line {self.line}")
        more = self._file.read(min(max(len(rest), _READ_CHARACTERS), room))
        self._text, self._position = rest + more, 0
        return bool(more)


def _cause(error: json.JSONDecodeError) -> str:
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")
