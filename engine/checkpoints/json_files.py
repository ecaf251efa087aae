"""Configs and indexes, however an editor saved them."""

import json
from pathlib import Path
from typing import Any

from ..errors import BadJson, CannotOpen, LfsPointer, reading
from ..findings import Finding
from .stored import MAX_HEADER_BYTES


def read_object(path: Path, findings: list[Finding]) -> dict[str, Any]:
    """The JSON object in `path`. An encoding that we can read but loaders cannot is added to `findings`."""
    with reading(path):
        if not path.is_file():
            raise CannotOpen(f"{path.name} is a broken link or not a file.", file=path, remedy="Download it again.")
        if path.stat().st_size > MAX_HEADER_BYTES:
            raise BadJson(f"{path.name} is past the limit of 100 MB for a JSON file.", file=path)
        raw = path.read_bytes()
    if raw.startswith(b"version https://git-lfs"):
        raise LfsPointer(f"{path.name} is a Git LFS placeholder.", file=path)

    text, encoding = _decode(raw)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadJson(f"{path.name} is not valid JSON: {error}.", file=path) from error
    if not isinstance(value, dict):
        raise BadJson(f"{path.name} does not hold a JSON object.", file=path)
    if encoding:
        message = f"{path.name} is saved {encoding}. Weighbridge reads it, but transformers and PEFT do not."
        findings.append(Finding("error", "config-encoding", path.name, message, "Save it as UTF-8 without a BOM."))
    return value


def _decode(raw: bytes) -> tuple[str, str | None]:
    """The text, and how its encoding differs from plain UTF-8."""
    encoding = json.detect_encoding(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace"), "in an encoding other than UTF-8"
    return text, {"utf-8": None, "utf-8-sig": "with a byte order mark"}.get(encoding, f"as {encoding.upper()}")
