"""Lists folders on the engine's machine, so that the window can browse a remote host."""

import os
from contextlib import suppress
from pathlib import Path

from weighbridge.engine.api.errors import reporting_read_errors
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.results.machine import FolderListing

_MAX_ENTRIES = 5000


def list_entries(path: Path) -> Job[FolderListing]:
    """List the folders and files in `path`, or in its parent if it is a file. A very long listing is truncated."""
    path = Path(os.path.normpath(path))
    folders: list[str] = []
    files: list[str] = []
    with reporting_read_errors(path), os.scandir(path := path.parent if path.is_file() else path) as entries:
        for entry in entries:
            yield None
            with suppress(OSError):
                (folders if entry.is_dir() else files).append(entry.name)
            if len(folders) + len(files) >= _MAX_ENTRIES:
                break
    is_complete = len(folders) + len(files) < _MAX_ENTRIES
    return FolderListing(
        str(path), str(path.parent), _sorted_hidden_last(folders), _sorted_hidden_last(files), is_complete
    )


def _sorted_hidden_last(names: list[str]) -> tuple[str, ...]:
    return tuple(sorted(names, key=lambda name: (name.startswith("."), name.casefold())))
