"""The small files that a front end writes: settings, saved runs, reports and charts."""

import os
import shutil
from pathlib import Path

from ..engine.errors import CannotWrite


def with_suffix(path: Path, suffix: str) -> Path:
    """For `.wbrun.json`, a name that ends in either half alone is completed."""
    name = path.name
    for part in reversed(suffix.split(".")[1:]):
        name = name.removesuffix(f".{part}")
    return path.parent / (name + suffix)


def write_whole(path: Path, content: bytes) -> None:
    """Or not at all, so that a full disk costs no earlier file. Raises `CannotWrite`."""
    target = Path(os.path.realpath(path))  # A link stays a link.
    draft = target.parent / f".weighbridge-{os.getpid()}.tmp"
    try:
        try:
            draft.write_bytes(content)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise CannotWrite(f"{path} cannot be written: {error.strerror}.", file=path) from error
