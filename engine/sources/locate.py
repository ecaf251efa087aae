"""Turns what a user typed or pasted into a path on this machine."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from weighbridge.engine.api.errors import reading
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.paths import WEIGHT_SUFFIXES, local_path
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint

from .hub_cache import repo_id

_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
_REVISION = r"(?P<revision>refs/(?:pr|convert|heads|tags)/[^/?#]+|[^/?#]+)"
_HUB_ADDRESSES = (
    re.compile(
        rf"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/(?P<id>{_NAME}(/{_NAME})?)"
        rf"(/(?:tree|blob|resolve|raw|commit)/{_REVISION}(?P<inner>[^?#]*)|/discussions/(?P<pull>[0-9]+)(/files)?)?"
        r"/?([?#].*)?"
    ),
    re.compile(rf"hf://(?P<id>{_NAME}(/{_NAME})?)/(?:tree|blob|resolve)/{_REVISION}(?P<inner>.*)"),
    re.compile(rf"hf://(?:models/)?(?P<id>{_NAME}(/{_NAME})?)(@{_REVISION})?(?P<inner>/.*)?"),
)
_PLAIN_ADDRESS = re.compile(rf"(?P<id>{_NAME}(/{_NAME})?)(@{_REVISION})?")


Want = Literal["config", "headers", "outline", "weights", "everything"]
"""How much of a Hub model to download. "outline" adds the tokenizer and the other small files to the headers, and
"everything" adds them to the weights."""


@dataclass(frozen=True, slots=True)
class Address:
    """A place on the Hub. `inner` is the folder or the file that a link points to."""

    repo_id: str
    revision: str | None = None
    inner: str = ""


@dataclass(frozen=True, slots=True)
class Source:
    """`remote` is set if the weights are still on the Hub."""

    name: str
    path: Path
    remote: Folder | None = None

    @property
    def address(self) -> str:
        """Its Hub id, or else its folder."""
        return self.name if "/" in self.name else str(self.path if self.path.is_dir() else self.path.parent)


def open_source(text: str, want: Want = "weights") -> Job[tuple[Source, Checkpoint]]:
    source = yield from locate(text, want)
    return source, (yield from open_checkpoint(source.path, source.remote))


def locate(text: str, want: Want = "weights") -> Job[Source]:
    """The local path, after any download."""
    path = local_path(text)
    if os.path.lexists(path):
        with reading(path):
            path.is_dir()
        return Source(_display_name(path), path)

    if not (address := _hub_address(text.strip().strip("\"'").rstrip("/"))):
        with reading(path):
            path.stat()
        return Source(_display_name(path), path)
    from . import hub_download  # Importing the Hub's client takes longer than checking a small model.

    return Source(address.repo_id, *(yield from hub_download.download(address, want)))


def _hub_address(text: str) -> Address | None:
    """Parse a link to the Hub, an `hf://` address, or a plain id with an optional `@revision`."""
    patterns = (*_HUB_ADDRESSES, *[_PLAIN_ADDRESS] * (not _looks_like_path(text)))
    if not (match := next(filter(None, (pattern.fullmatch(text) for pattern in patterns)), None)):
        return None
    fields = {name: unquote(value) for name, value in match.groupdict().items() if value}
    revision = f"refs/pr/{fields['pull']}" if "pull" in fields else fields.get("revision")
    return Address(fields["id"], revision, fields.get("inner", "").strip("/"))


def _looks_like_path(text: str) -> bool:
    """`runs/final` is a mistyped path if `runs` is a folder here, and should not be sent to the Hub."""
    return text.endswith((*WEIGHT_SUFFIXES, ".json")) or os.path.lexists(text.partition("/")[0])


def _display_name(path: Path) -> str:
    folder = path if path.is_dir() else path.parent
    if name := repo_id(folder):
        return name
    standard = path.name.startswith(("model", "pytorch_model", "adapter_", "config.", "params."))
    return (folder.name if standard and folder != path else path.name) or str(path)
