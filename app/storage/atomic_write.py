"""Writes the front ends' small files safely: settings, saved results, reports and charts."""

import os
from pathlib import Path

from weighbridge.engine.api.errors import CannotWrite
from weighbridge.engine.writing.permissions import copy_permissions


def with_suffix(path: Path, suffix: str) -> Path:
    """Return `path` ending in `suffix`. For `.wbrun.json`, a name that ends in `.wbrun` or `.json` is completed."""
    name = path.name
    for extension in reversed(suffix.split(".")[1:]):
        name = name.removesuffix(f".{extension}")
    return path.parent / (name + suffix)


def write_atomically(path: Path, content: bytes) -> None:
    """Write the file atomically, so that a full disk leaves the old one intact. Raises `CannotWrite`."""
    try:
        if path.exists() and not path.is_file():  # A link to a device or a pipe, which a rename would destroy.
            path.write_bytes(content)
        else:
            _replace(Path(os.path.realpath(path)), content)  # Replace a symbolic link's target, not the link.
    except OSError as error:
        raise CannotWrite(f"{path} cannot be written: {error.strerror or error}.", file=path) from error


def _replace(target: Path, content: bytes) -> None:
    temporary = target.parent / f".weighbridge-{os.urandom(6).hex()}.tmp"
    try:
        with temporary.open("xb") as file:
            if target.exists():
                copy_permissions(target, temporary)
            file.write(content)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
