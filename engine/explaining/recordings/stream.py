"""Reads one stream, a piece at a time, while its process may still be appending to it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, cast

from weighbridge.engine.api.errors import BadHeader, Unsupported, reporting_read_errors
from weighbridge.engine.recording.format import FORMAT, VERSION, Header

from .history import MALFORMED, History
from .validation import is_malformed

Status = Literal["running", "finished", "failed", "interrupted", "killed", "unknown"]

_PIECE_BYTES = 1 << 20
_MAX_HEADER_BYTES = 1 << 16
_MAX_LINE_BYTES = 64 << 20
_PHASE_LINE = re.compile(r'\{"type": ?"phase".*\}\r?')


def read_header(path: Path) -> Header | None:
    """Return a stream's header, or None if that line is not complete yet.

    Raises `Unsupported` for a later version of the format, and `BadHeader` for anything that is not a stream.
    """
    with reporting_read_errors(path), path.open("rb") as file:
        line = file.readline(_MAX_HEADER_BYTES)
    if not line.endswith(b"\n") and len(line) < _MAX_HEADER_BYTES and line[:1] in (b"", b"{"):
        return None
    try:
        fields = json.loads(line)
        if fields["type"] == "header" and fields["format"] == FORMAT:
            if (version := fields["version"]) > VERSION:
                message = f"{path.name} is a recording of version {version}, and this Weighbridge reads {VERSION}."
                raise Unsupported(message, file=path, remedy="Upgrade Weighbridge.")
            if not is_malformed(fields):
                return cast(Header, fields)
    except MALFORMED:
        pass
    message = f"{path.name} does not begin with a recording's header."
    raise BadHeader(message, file=path, remedy="Copy the file again, or record the run again.")


class Stream(History):
    """A stream's file, and the history of as much of it as has been read."""

    def __init__(self, path: Path, header: Header) -> None:
        super().__init__(header)
        self.path = path
        self.status: Status = "unknown"
        self.read_bytes = self.damaged_lines = 0
        self._unfinished_line = b""

    @property
    def is_cut(self) -> bool:
        """Whether the file ends in the middle of a line."""
        return bool(self._unfinished_line)

    def size_bytes(self) -> int:
        with reporting_read_errors(self.path):
            return self.path.stat().st_size

    def read_up_to(self, size_bytes: int) -> Iterator[int]:
        """Read on to an offset in the file, and yield the size of each piece. Reading can stop at any `yield`."""
        with reporting_read_errors(self.path), self.path.open("rb") as file:
            file.seek(self.read_bytes)
            while piece := file.read(min(_PIECE_BYTES, size_bytes - self.read_bytes)):
                whole_lines, _, rest = (self._unfinished_line + piece).rpartition(b"\n")
                self._add_lines(whole_lines.decode(errors="replace").split("\n"))
                self._unfinished_line = rest if len(rest) < _MAX_LINE_BYTES else b"?"
                self.read_bytes += len(piece)
                yield len(piece)

    def _add_lines(self, lines: list[str]) -> None:
        """Add the records in some lines. Most announce a phase, and of those only the first and the latest matter."""
        latest_phase = None
        for line in filter(None, lines):
            if self.first_used_bytes is not None and _PHASE_LINE.fullmatch(line):
                latest_phase = line
            else:
                self._add_line(line)
        if latest_phase:
            self._add_line(latest_phase)

    def _add_line(self, line: str) -> None:
        try:
            self.add(json.loads(line))
        except MALFORMED:
            self.damaged_lines += 1
