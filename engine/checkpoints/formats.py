"""Tells a file's format from its content. A new format is one module and one entry in `FORMATS`."""

import re
from pathlib import Path
from typing import BinaryIO, Protocol

from ..errors import (
    CannotOpen,
    HtmlPage,
    LfsPointer,
    PartMissing,
    PartTruncated,
    Unsupported,
    WeighbridgeError,
    WrongMagic,
    reading,
)
from ..units import format_size
from . import safetensors, torch_legacy, torch_zip
from .stored import Contents


class Format(Protocol):
    NAME: str

    def matches(self, head: bytes) -> bool: ...

    def read(self, path: Path, file: BinaryIO, size_bytes: int) -> Contents: ...


# safetensors comes first: its length field can begin like any other format's magic.
FORMATS: tuple[Format, ...] = (safetensors, torch_zip, torch_legacy)
_HEAD_BYTES = 512
_UNSUPPORTED = {b"GGUF": "GGUF", b"lmgg": "ggml", b"fmgg": "ggml", b"tjgg": "ggml"}


def read_file(path: Path) -> tuple[str, Contents]:
    """The file's format and its list of tensors. Reads no values."""
    with reading(path):
        _require_file(path)
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            found = next((candidate for candidate in FORMATS if candidate.matches(head)), None)
            if found is None:
                raise _not_weights(path, head)
            if path.suffix == ".safetensors" and found is not safetensors:
                raise WrongMagic(
                    f"{path.name} is named as safetensors but is not in that format, so loaders refuse it.",
                    file=path,
                    remedy="If torch.save wrote it, rename it to .bin, or save it again with safetensors.",
                )
            file.seek(0)
            return found.NAME, found.read(path, file, path.stat().st_size)


def _require_file(path: Path) -> None:
    if path.is_file():
        return
    if path.exists():
        raise CannotOpen(f"{path.name} is not a regular file.", file=path, remedy="Put the file itself in its place.")
    cause = "is a link to a file that was deleted" if path.is_symlink() else "is missing"
    raise PartMissing(f"{path.name} {cause}.", file=path)


def _not_weights(path: Path, head: bytes) -> WeighbridgeError:
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return PartTruncated(f"{path.name} is empty: the download or the save failed.", file=path)
    if text.startswith(b"version https://git-lfs"):
        size = re.search(rb"size (\d{1,18})", text)
        real = f"a {format_size(int(size[1]))} file" if size else "the real file"
        return LfsPointer(f"{path.name} is a Git LFS placeholder for {real}.", file=path)
    if text.startswith((b"<!doctype", b"<html")):
        return HtmlPage(f"{path.name} is a web page, not weights: the download failed.", file=path)
    if head[:4] in _UNSUPPORTED:
        return Unsupported(f"{path.name} is a {_UNSUPPORTED[head[:4]]} file, which Weighbridge cannot read.", file=path)
    if len(head) < 16:
        return PartTruncated(f"{path.name} is cut short: it ends after {len(head)} bytes.", file=path)
    return WrongMagic(
        f"{path.name} is neither safetensors nor a PyTorch file: it begins with the bytes {head[:8].hex(' ')}.",
        file=path,
        remedy="If it should hold weights, download or copy it again.",
    )
