"""Tells a recording, a CUDA memory snapshot or a log from a checkpoint, by its name and a little of its content."""

import os
import re
from contextlib import suppress
from pathlib import Path

from weighbridge.engine.api.paths import WEIGHT_SUFFIXES, local_path
from weighbridge.engine.api.results.watching import PathContents
from weighbridge.engine.recording.format import SUFFIX

_GLANCE_BYTES = 1 << 16
_PICKLE_START = b"\x80"
_SNAPSHOT_KEY = re.compile(rb"device_traces|segment_type|allocator_settings")
_LOG_NAME = re.compile(r".*\.(log|out|err|stdout|stderr)(\.[0-9]+)?|(.*[-_.])?(logs?|stdout|stderr)([-_.].*)?\.txt")
_LOG_TEXT = re.compile(rb"out of memory|OutOfMemoryError|allocate memory|Traceback \(most recent", re.IGNORECASE)
_NEVER_LOGS = (*WEIGHT_SUFFIXES, ".json", ".md", ".py")  # A model's card or its code may well mention memory.


def contents_of(text: str) -> PathContents:
    """Recognise a path as typed. Anything unreadable is left to `Inspect`, which says why, or finds it on the Hub."""
    path = local_path(text)
    with suppress(OSError):
        if path.is_dir() and any(path.glob(f"*{SUFFIX}")):
            has_weights = any(each.suffix in WEIGHT_SUFFIXES for each in path.iterdir())
            return PathContents(str(path), is_for_explain=True, is_for_inspect=has_weights)
        if path.is_file() and _is_about_a_run(path):
            return PathContents(str(path), is_for_explain=True, is_for_inspect=False)
    return PathContents(text, is_for_explain=False, is_for_inspect=True)


def _is_about_a_run(path: Path) -> bool:
    if path.name.endswith(SUFFIX) or _LOG_NAME.fullmatch(path.name.lower()):
        return True
    with path.open("rb") as file:
        head = file.read(_GLANCE_BYTES)
        file.seek(max(file.seek(0, os.SEEK_END) - _GLANCE_BYTES, 0))
        ends = head + file.read(_GLANCE_BYTES)
    if head.startswith(_PICKLE_START) and _SNAPSHOT_KEY.search(ends):
        return True
    return path.suffix not in _NEVER_LOGS and b"\0" not in head and bool(_LOG_TEXT.search(ends))
