"""Configs and indexes, however an editor saved them."""

import json
from pathlib import Path
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadJson, CannotOpen, LfsPointer, reading
from weighbridge.engine.api.findings import Finding

from . import limits


def read_object(path: Path, findings: list[Finding]) -> dict[str, Any]:
    """The JSON object in `path`. An encoding that we can read but loaders cannot is added to `findings`."""
    with reading(path):
        if not path.is_file():
            raise CannotOpen(f"{path.name} is a broken link or not a file.", file=path, remedy="Download it again.")
        limits.require(path, path.stat().st_size, limits.HEADER_BYTES, "bytes of JSON")
        raw = path.read_bytes()
    if raw.startswith(b"version https://git-lfs"):
        raise LfsPointer(f"{path.name} is a Git LFS placeholder.", file=path)

    text, encoding = decode(raw)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadJson(f"{path.name} is not valid JSON: {error}.", file=path) from error
    if not isinstance(value, dict):
        raise BadJson(f"{path.name} does not hold a JSON object.", file=path)
    limits.require(path, _depth(value), limits.NESTING, "levels of nesting")
    if encoding:
        message = f"{path.name} is saved {encoding}. Weighbridge reads it, but the usual loaders do not."
        findings.append(Finding("error", Code.CONFIG_ENCODING, path.name, message, "Save it as UTF-8 without a BOM."))
    return value


def _depth(value: object) -> int:
    level, depth = [value], 0
    while level := [each for each in level if isinstance(each, dict | list)]:
        level = [item for each in level for item in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth


def decode(raw: bytes) -> tuple[str, str | None]:
    """The text, and how its encoding differs from plain UTF-8."""
    encoding = json.detect_encoding(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace"), "in an encoding other than UTF-8"
    return text, {"utf-8": None, "utf-8-sig": "with a byte order mark"}.get(encoding, f"as {encoding.upper()}")
