"""A folder that appears whole, or not at all."""

import os
import secrets
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import helpers
from ..checkpoints.layout import COMPANIONS
from ..errors import CannotWrite, TargetExists, TargetIsInput
from ..units import format_size, some_of

_SPARE_BYTES = 1 << 24  # For the configs and the tokenizer.
_OURS = (*COMPANIONS, "model*.safetensors*", "adapter*", "*config.json", "README.md", ".DS_Store")


def refuse_target(target: Path, inputs: Iterable[Path], *, force: bool) -> None:
    """Links are followed both ways: the target may not be, or hold, an input or what an input points to."""
    real = Path(os.path.realpath(target))
    for path in inputs:
        places = (Path(os.path.realpath(path)), Path(os.path.realpath(path.parent), path.name))
        if any(place.is_relative_to(real) for place in places) or (
            real.is_file() and path.exists() and real.samefile(path)
        ):
            raise TargetIsInput(f"Saving to {target} would overwrite the source, {path.name}.", file=target)
    if not os.path.lexists(target):
        return
    with _writing(target):
        if real.is_dir() and not any(real.iterdir()) and real != Path.cwd():
            return
    if any(place.is_relative_to(real) for place in (Path.cwd(), Path.home())):
        raise TargetExists(
            f"{target} holds your current or home folder.", file=target, remedy="Name a new folder inside it."
        )
    with _writing(target):
        strangers = (
            sorted(entry.name for entry in real.iterdir() if not _is_ours(entry)) if real.is_dir() else [real.name]
        )
    if strangers:  # Replacing deletes all that is in it.
        message = f"{target} exists, and is not an earlier output: replacing it would delete {some_of(strangers)}."
        raise TargetExists(message, file=target, remedy="Name a new folder.")
    if not force:
        raise TargetExists(f"{target} already exists.", file=target)


def _is_ours(entry: Path) -> bool:
    if entry.is_dir():
        return entry.name == "base" and all(map(_is_ours, entry.iterdir()))
    return any(map(entry.match, _OURS))


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotWrite(f"{target} could not be written: {error.strerror or error}.", file=target) from error


@contextmanager
def staged(target: Path, size_bytes: int) -> Iterator[Path]:
    """An empty folder, which takes the target's place if the block ends well."""
    real = Path(os.path.realpath(target))
    with _writing(target):
        anchor = _anchor(real)
        if (free_bytes := shutil.disk_usage(anchor).free) < size_bytes + _SPARE_BYTES:
            message = f"The output takes {format_size(size_bytes)}, and {anchor} has {format_size(free_bytes)} free."
            raise CannotWrite(message, file=target, remedy="Free some room, or choose another disk.")
        with scratch_for(real) as scratch:
            (new := scratch / "new").mkdir()
            yield new
            real.parent.mkdir(parents=True, exist_ok=True)
            swap(new, real, scratch / "old")


def _anchor(target: Path) -> Path:
    return next(parent for parent in target.parents if parent.exists())


@contextmanager
def scratch_for(target: Path) -> Iterator[Path]:
    """A folder on the target's disk, which is removed even if this process is killed."""
    janitor = helpers.spawn("writing.janitor")
    assert janitor.stdin
    try:
        scratch = _anchor(target) / f".weighbridge-{secrets.token_hex(6)}"
        janitor.stdin.write(os.fsencode(scratch))
        janitor.stdin.flush()
        scratch.mkdir(mode=0o700)
        yield scratch
    finally:
        janitor.stdin.close()
        with suppress(subprocess.TimeoutExpired):  # Removing many gigabytes should not hold up Cancel.
            janitor.wait(0.4)


def swap(new: Path, target: Path, old: Path) -> None:
    if os.path.lexists(target):
        target.rename(old)
    try:
        new.rename(target)
    except OSError:
        if os.path.lexists(old):
            old.rename(target)
        raise
