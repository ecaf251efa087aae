"""Tells from a path's contents whether it is a recording, a CUDA memory snapshot or a log."""

import os
from pathlib import Path
from typing import Literal

from weighbridge.engine.api.errors import CannotOpen, reporting_read_errors
from weighbridge.engine.recording.format import FORMAT, SUFFIX

from .recordings.recording import find_streams

Kind = Literal["recording", "snapshot", "log"]

_HEAD_BYTES = 1024
_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05", b"(dp0\n", b"(lp0\n", b"}q\x00", b"]q\x00")
_REMEDY = "Give the folder that `weighbridge record` wrote, a CUDA memory snapshot, or a log."


def kind_of(path: Path) -> Kind:
    """Return which kind of input a path is. Raises `CannotOpen` if it is missing, or a folder with no recording."""
    if not os.path.lexists(path):
        raise CannotOpen(f"{path} does not exist.", file=path, remedy=_REMEDY)
    with reporting_read_errors(path):
        if path.is_dir():
            if not find_streams(path):
                raise CannotOpen(f"{path} holds no recording: no file ends in {SUFFIX}.", file=path, remedy=_REMEDY)
            return "recording"
        if not path.is_file():
            remedy = "Save it to a file, or pipe a log to `weighbridge explain -`."
            raise CannotOpen(f"{path} is not a regular file.", file=path, remedy=remedy)
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    if head.startswith(_PICKLE_STARTS):
        return "snapshot"
    has_header = head.startswith(b"{") and f'"{FORMAT}"'.encode() in head.partition(b"\n")[0]
    return "recording" if has_header or path.name.endswith(SUFFIX) else "log"
