"""Turns what a user typed or pasted into a path on this machine."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from .checkpoints.checkpoint import Checkpoint
from .checkpoints.folder import Folder
from .checkpoints.layout import WEIGHT_SUFFIXES
from .checkpoints.opening import open_checkpoint
from .errors import reading
from .events import Job
from .hub_snapshots import repo_id
from .paths import local_path

_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
_HUB_ID = re.compile(rf"{_NAME}(/{_NAME})?")
_HUB_URL = re.compile(
    rf"(?:hf://|(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/)(?P<id>{_NAME}(/{_NAME})?)"
    r"(/(?:tree|blob|resolve)/(?P<revision>[^/?#]+)(?P<inner>[^?#]*))?/?([?#].*)?"
)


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

    typed = text.strip().strip("\"'").rstrip("/")
    if url := _HUB_URL.fullmatch(typed):
        address = Address(
            url["id"], url["revision"] and unquote(url["revision"]), unquote(url["inner"] or "").strip("/")
        )
    elif _looks_like_hub_id(typed):
        address = Address(typed)
    else:
        with reading(path):
            path.stat()
    from . import hub  # Importing the Hub's client takes longer than checking a small model.

    return Source(address.repo_id, *(yield from hub.download(address, want)))


def _looks_like_hub_id(text: str) -> bool:
    """`runs/final` is a mistyped path if `runs` is a folder here, and should not be sent to the Hub."""
    is_file_name = text.endswith((*WEIGHT_SUFFIXES, ".json"))
    return bool(_HUB_ID.fullmatch(text)) and not is_file_name and not os.path.lexists(text.partition("/")[0])


def _display_name(path: Path) -> str:
    folder = path if path.is_dir() else path.parent
    if name := repo_id(folder):
        return name
    standard = path.name.startswith(("model", "pytorch_model", "adapter_", "config.", "params."))
    return (folder.name if standard and folder != path else path.name) or str(path)
