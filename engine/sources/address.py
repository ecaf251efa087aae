"""Parses the address of a model on the Hub."""

import os
import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote

from weighbridge.engine.checkpoints.formats.registry import weight_suffixes

_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
_REVISION = r"(?P<revision>refs/(?:pr|convert|heads|tags)/[^/?#]+|[^/?#]+)"
_HUB_ADDRESSES = (
    re.compile(
        rf"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/(?P<id>{_NAME}(/{_NAME})?)"
        rf"(/(?:tree|blob|resolve|raw|commit)/{_REVISION}(?P<subpath>[^?#]*)|/discussions/(?P<pull>[0-9]+)(/files)?)?"
        r"/?([?#].*)?"
    ),
    re.compile(rf"hf://(?P<id>{_NAME}(/{_NAME})?)/(?:tree|blob|resolve)/{_REVISION}(?P<subpath>.*)"),
    re.compile(rf"hf://(?:models/)?(?P<id>{_NAME}(/{_NAME})?)(@{_REVISION})?(?P<subpath>/.*)?"),
)
_PLAIN_ADDRESS = re.compile(rf"(?P<id>{_NAME}(/{_NAME})?)(@{_REVISION})?")


DownloadScope = Literal["config", "tokenizer", "headers", "outline", "weights", "everything"]
"""How much of a Hub model to download. "tokenizer" adds the tokenizer to the config. "outline" adds it and the other
small files to the headers, and "weights" is the whole checkpoint with those files. "everything" is the same, but
refuses a cached copy that has no tokenizer when the Hub cannot be reached."""


@dataclass(frozen=True, slots=True)
class Address:
    """A repository on the Hub at some revision. `subpath` is the folder or file in it that a link points to."""

    repo_id: str
    revision: str | None = None
    subpath: str = ""


def parse_hub_address(text: str) -> Address | None:
    """Parse a Hub link, an `hf://` address or a plain id with an optional `@revision`, or else return None."""
    patterns = _HUB_ADDRESSES if _looks_like_path(text) else (*_HUB_ADDRESSES, _PLAIN_ADDRESS)
    if not (match := next(filter(None, (pattern.fullmatch(text) for pattern in patterns)), None)):
        return None
    fields = {name: unquote(value) for name, value in match.groupdict().items() if value}
    revision = f"refs/pr/{fields['pull']}" if "pull" in fields else fields.get("revision")
    return Address(fields["id"], revision, fields.get("subpath", "").strip("/"))


def _looks_like_path(text: str) -> bool:
    """Return whether `text` is more likely a mistyped path than a Hub id, as `runs/final` is if `runs` exists."""
    return text.endswith((*weight_suffixes(), ".json")) or os.path.lexists(text.partition("/")[0])
