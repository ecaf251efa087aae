"""Tells a file's format from its content. A new format is one module and one entry in `FORMATS`."""

import re
from pathlib import Path
from typing import BinaryIO, Protocol

from weighbridge.engine.api.errors import HtmlPage, LfsPointer, PartTruncated, Unsupported, WeighbridgeError, WrongMagic
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.stored import Contents
from weighbridge.engine.util.units import format_size

from . import ggml_file, gguf_file, safetensors, torch_legacy, torch_zip


class Format(Protocol):
    NAME: str

    def matches(self, head: bytes) -> bool: ...

    def read(self, path: Path, file: BinaryIO, size_bytes: int) -> Contents: ...


# safetensors comes first: its length field can begin like any other format's magic.
FORMATS: tuple[Format, ...] = (safetensors, torch_zip, torch_legacy, gguf_file, ggml_file)
_HEAD_BYTES = 512
_NOT_MODELS = {
    b"algg": "a LoRA in llama.cpp's withdrawn format",
    b"nsgg": "a prompt state saved by llama.cpp",
    b"\x00\x05\x16\x07": "what macOS notes about another file",
}


def identify(file: BinaryIO) -> Format | None:
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    return next((candidate for candidate in FORMATS if candidate.matches(head)), None)


def read_file(path: Path, file: BinaryIO, size_bytes: int) -> tuple[str, Contents]:
    """The file's format and its list of tensors. Reads no values."""
    if (found := identify(file)) is None:
        raise _not_weights(path, file.read(_HEAD_BYTES))
    if path.suffix == ".safetensors" and found is not safetensors:
        raise WrongMagic(
            f"{path.name} is named as safetensors but is a {found.NAME} file, so loaders refuse it.",
            file=path,
            remedy=f"Rename it to {'.gguf' if found is gguf_file else '.bin'}, or save it again with safetensors.",
        )
    return found.NAME, found.read(path, file, size_bytes)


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
    if head[:4] in _NOT_MODELS:
        remedy = "Open the weights themselves."
        return Unsupported(f"{path.name} is {_NOT_MODELS[head[:4]]}, not a model.", file=path, remedy=remedy)
    if int.from_bytes(head[:8], "little") > limits.HEADER_BYTES and head[8:10] == b'{"':
        return limits.exceeded(path, limits.HEADER_BYTES, "bytes of header")
    if len(head) < 16:
        return PartTruncated(f"{path.name} is cut short: it ends after {len(head)} bytes.", file=path)
    return WrongMagic(
        f"{path.name} is not safetensors, PyTorch, GGUF or ggml: it begins with the bytes {head[:8].hex(' ')}.",
        file=path,
        remedy="If it should hold weights, download or copy it again.",
    )
