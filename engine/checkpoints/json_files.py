"""Reads JSON configs and indexes, in whichever encoding an editor saved them."""

import json
from pathlib import Path
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadJson, CannotOpen, LfsPointer, reporting_read_errors
from weighbridge.engine.api.findings import Finding

from . import limits

LFS_POINTER_START = b"version https://git-lfs"


def read_json_object(path: Path, findings: list[Finding]) -> dict[str, Any]:
    """Read the JSON object in `path`. If its encoding would stop transformers, add an error to `findings`."""
    with reporting_read_errors(path):
        if not path.is_file():
            raise CannotOpen(f"{path.name} is a broken link or not a file.", file=path, remedy="Download it again.")
        limits.require_at_most(path, path.stat().st_size, limits.MAX_HEADER_BYTES, "bytes of JSON")
        raw = path.read_bytes()
    if raw.startswith(LFS_POINTER_START):
        raise LfsPointer(f"{path.name} is a Git LFS placeholder.", file=path)

    text, encoding = decode_text(raw)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadJson(f"{path.name} is not valid JSON: {error}.", file=path) from error
    if not isinstance(value, dict):
        raise BadJson(f"{path.name} does not hold a JSON object.", file=path)
    limits.require_at_most(path, _nesting_depth(value), limits.MAX_NESTING, "levels of nesting")
    if encoding:
        message = f"{path.name} is saved {encoding}. Weighbridge reads it, but transformers and PEFT do not."
        findings.append(Finding("error", Code.CONFIG_ENCODING, path.name, message, "Save it as UTF-8 without a BOM."))
    return value


def _nesting_depth(value: object) -> int:
    level, depth = [value], 0
    while level := [each for each in level if isinstance(each, dict | list)]:
        level = [item for each in level for item in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth


def decode_text(raw: bytes) -> tuple[str, str | None]:
    """Decode a text file's bytes. Return the text, and a phrase that names the encoding unless it is plain UTF-8."""
    encoding = json.detect_encoding(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace"), "in an encoding other than UTF-8"
    return text, {"utf-8": None, "utf-8-sig": "with a byte order mark"}.get(encoding, f"as {encoding.upper()}")
