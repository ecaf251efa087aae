"""Reads a tokenizer's text and JSON files, and names what is wrong with one that cannot be read."""

import json
from pathlib import Path
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import (
    CannotOpen,
    HtmlPage,
    LfsPointer,
    ShardTruncated,
    WeighbridgeError,
    reporting_read_errors,
)
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.json_files import LFS_POINTER_START, decode_text

START_BYTES = 256
"""Enough of a file's start to tell what kind of file it is."""


class BadTokenizer(WeighbridgeError):
    """A file of the tokenizer or the processor does not hold what its name promises."""

    code = Code.BAD_TOKENIZER
    remedy = "Download or copy the file again, or save the tokenizer again with save_pretrained."


def read_bytes(path: Path, count: int = -1) -> bytes:
    """Read a file, or its first `count` bytes. Raise if it is empty, too large, an LFS pointer or a web page."""
    with reporting_read_errors(path):
        if not path.is_file():
            raise CannotOpen(f"{path.name} is a broken link or not a file.", file=path, remedy="Download it again.")
        limits.require_at_most(path, path.stat().st_size, limits.MAX_HEADER_BYTES, "bytes")
        with path.open("rb") as file:
            raw = file.read(count)
    if not raw:
        raise ShardTruncated(f"{path.name} is empty.", file=path)
    if raw.startswith(LFS_POINTER_START):
        raise LfsPointer(f"{path.name} is a Git LFS placeholder.", file=path)
    if raw[:START_BYTES].lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise HtmlPage(f"{path.name} is a web page: the download failed.", file=path)
    return raw


def read_text(path: Path) -> str:
    """Read a text file in whichever encoding it has, with Unix line endings."""
    raw = read_bytes(path)
    if raw.endswith(b"\0\0\0\0"):
        raise ShardTruncated(f"{path.name} ends in zero bytes, as an unfinished download does.", file=path)
    return decode_text(raw)[0].replace("\r\n", "\n")


def read_object(path: Path) -> dict[str, Any]:
    return parse_object(read_text(path), path)


def parse_object(text: str, path: Path) -> dict[str, Any]:
    """Parse the JSON object in `text`, which was read from `path`."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError) and "\n" not in text[error.pos :].rstrip() and _is_open(text):
            raise ShardTruncated(f"{path.name} is cut short: its JSON does not end.", file=path) from error
        raise BadTokenizer(f"{path.name} is not valid JSON: {error}.", file=path) from error
    if not isinstance(value, dict):
        raise BadTokenizer(f"{path.name} does not hold a JSON object.", file=path)
    return value


def _is_open(text: str) -> bool:
    """Return whether the text starts an object, and does not end with that object's closing brace."""
    last_line = text.rstrip().rpartition("\n")[2]
    return text.startswith("{") and (last_line.startswith(" ") or not last_line.endswith("}"))
