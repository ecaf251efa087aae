"""Turns a path or a Hub address, as a user typed or pasted it, into a path on this machine."""

import os
from dataclasses import dataclass
from pathlib import Path

from weighbridge.engine.api.errors import reporting_read_errors
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint
from weighbridge.engine.util import hub_cache

from .address import DownloadScope, parse_hub_address


@dataclass(frozen=True, slots=True)
class Source:
    """Where a checkpoint is, with a `name` to show for it. `remote` is set if its weights are still on the Hub."""

    name: str
    path: Path
    remote: Folder | None = None

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def address(self) -> str:
        """Return the string that `from_pretrained` would take: the Hub id, or else the local folder."""
        return self.name if "/" in self.name else str(self.folder)


def open_source(text: str, want: DownloadScope = "weights") -> Job[tuple[Source, Checkpoint]]:
    """Locate a checkpoint, downloading it if need be, and read its headers."""
    source = yield from locate(text, want)
    return source, (yield from open_checkpoint(source.path, source.remote))


def locate(text: str, want: DownloadScope = "weights") -> Job[Source]:
    """Find the local path for `text`. If it is a Hub address, first download the files that `want` asks for."""
    path = local_path(text)
    if os.path.lexists(path):
        with reporting_read_errors(path):
            path.is_dir()  # Raises if the path is a link into a folder that we may not read.
        return Source(_display_name(path), path)

    if not (address := parse_hub_address(text.strip().strip("\"'").rstrip("/"))):
        with reporting_read_errors(path):
            path.stat()  # Raises, with the system's reason why the path cannot be found.
        return Source(_display_name(path), path)
    from . import hub_download  # Importing the Hub's client takes longer than checking a small model.

    return Source(address.repo_id, *(yield from hub_download.download(address, want)))


def _display_name(path: Path) -> str:
    """Return the Hub id of a cached model, or else the file's name, or its folder's if that name is generic."""
    folder = path if path.is_dir() else path.parent
    if name := hub_cache.repo_id(folder):
        return name
    has_generic_name = path.name.startswith(("model", "pytorch_model", "adapter_", "config.", "params."))
    return (folder.name if has_generic_name and folder != path else path.name) or str(path)
