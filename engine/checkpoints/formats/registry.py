"""The list of file formats, and the functions that choose among them by a file's content."""

import re
from pathlib import Path
from typing import BinaryIO

from weighbridge.engine.api.errors import (
    HtmlPage,
    LfsPointer,
    ShardTruncated,
    Unsupported,
    WeighbridgeError,
    WrongMagic,
)
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.json_files import LFS_POINTER_START
from weighbridge.engine.checkpoints.stored import FileContents
from weighbridge.engine.util.units import format_size

from . import ggml_file, gguf_file, safetensors, torch_legacy, torch_zip
from .format import Format
from .pickles import TorchFile

# The first match wins. safetensors comes first, because its length field can begin like any other format's magic.
FORMATS = [safetensors.FORMAT, torch_zip.FORMAT, torch_legacy.FORMAT, gguf_file.FORMAT, ggml_file.FORMAT]

_HEAD_BYTES = 512
_NOT_MODELS = {
    b"algg": "a LoRA in llama.cpp's obsolete ggla format",
    b"nsgg": "a prompt state saved by llama.cpp",
    b"\x00\x05\x16\x07": "a macOS metadata file (AppleDouble)",
}


def weight_suffixes() -> tuple[str, ...]:
    """Return every suffix that marks a file as weights."""
    return tuple(dict.fromkeys(suffix for each in FORMATS for suffix in each.suffixes))


def identify(file: BinaryIO) -> Format | None:
    """Return the format that the file's first bytes match, if any, and rewind the file."""
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    return next((candidate for candidate in FORMATS if candidate.matches(head)), None)


def read_file(path: Path, file: BinaryIO, size_bytes: int) -> tuple[str, FileContents]:
    """Return the name of the file's format and the contents of its header. No tensor values are read."""
    if (found := identify(file)) is None:
        raise _unrecognised_file_error(path, file.read(_HEAD_BYTES))
    expected = next((each for each in FORMATS if each.suffix_is_binding and path.suffix in each.suffixes), found)
    if expected is not found:
        raise WrongMagic(
            f"{path.name} is named as {expected.title} but is a {found.title} file, so loaders refuse it.",
            file=path,
            remedy=f"Rename it to {found.suffixes[0]}, or save it again with {expected.title}.",
        )
    return found.name, found.read(path, file, size_bytes)


def load_torch_file(path: Path, file: BinaryIO, size_bytes: int) -> TorchFile:
    """Unpickle, without running code, a file that must have come from `torch.save`. No tensor values are read."""
    if (found := identify(file)) is None:
        raise _unrecognised_file_error(path, file.read(_HEAD_BYTES))
    if found.name != torch_zip.FORMAT.name:
        raise WrongMagic(f"{path.name} is a {found.title} file, but should be a PyTorch one.", file=path)
    load = torch_zip.load if found is torch_zip.FORMAT else torch_legacy.load
    return load(path, file, size_bytes)


def _unrecognised_file_error(path: Path, head: bytes) -> WeighbridgeError:
    """Build the most specific error for a file that matches no format, given its first bytes."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return ShardTruncated(f"{path.name} is empty: the download or the save failed.", file=path)
    if text.startswith(LFS_POINTER_START):
        size = re.search(rb"size (\d{1,18})", text)
        original = f"a {format_size(int(size[1]))} file" if size else "the real file"
        return LfsPointer(f"{path.name} is a Git LFS placeholder for {original}.", file=path)
    if text.startswith((b"<!doctype", b"<html")):
        return HtmlPage(f"{path.name} is a web page, not weights: the download failed.", file=path)
    if head[:4] in _NOT_MODELS:
        remedy = "Open the model's weights file instead."
        return Unsupported(f"{path.name} is {_NOT_MODELS[head[:4]]}, not a model.", file=path, remedy=remedy)
    if int.from_bytes(head[:8], "little") > limits.MAX_HEADER_BYTES and head[8:10] == b'{"':
        return limits.limit_error(path, limits.MAX_HEADER_BYTES, "bytes of header")
    if len(head) < 16:
        return ShardTruncated(f"{path.name} is cut short: it ends after {len(head)} bytes.", file=path)
    *others, last = dict.fromkeys(each.title for each in FORMATS)
    return WrongMagic(
        f"{path.name} is not {', '.join(others)} or {last}: it begins with the bytes {head[:8].hex(' ')}.",
        file=path,
        remedy="If it should hold weights, download or copy it again.",
    )
