"""The small files that a front end writes: settings, saved runs, reports and charts."""

import os
import secrets
from pathlib import Path

from weighbridge.engine.api.errors import CannotWrite
from weighbridge.engine.writing.permissions import copy_permissions


def with_suffix(path: Path, suffix: str) -> Path:
    """For `.wbrun.json`, a name that ends in either half alone is completed."""
    name = path.name
    for part in reversed(suffix.split(".")[1:]):
        name = name.removesuffix(f".{part}")
    return path.parent / (name + suffix)


def write_whole(path: Path, content: bytes) -> None:
    """Write the file atomically, so that a full disk leaves the old one intact. Raises `CannotWrite`."""
    try:
        if path.exists() and not path.is_file():  # A link to a device or a pipe, which a rename would destroy.
            path.write_bytes(content)
        else:
            _replace(Path(os.path.realpath(path)), content)  # A link stays a link.
    except OSError as error:
        raise CannotWrite(f"{path} cannot be written: {error.strerror or error}.", file=path) from error


def _replace(target: Path, content: bytes) -> None:
    draft = target.parent / f".weighbridge-{secrets.token_hex(6)}.tmp"
    try:
        with draft.open("xb") as file:
            if target.exists():
                copy_permissions(target, draft)
            file.write(content)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
