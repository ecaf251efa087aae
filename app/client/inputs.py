"""Remembers what this process has been asked to read, so that no report or export overwrites it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from weighbridge.engine.api.errors import TargetIsInput, WeighbridgeError
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import ListFolder, Request

_CHECKPOINT_FIELDS = ("path", "a", "b", "base", "adapter", "initial")
_OUTPUT_SUFFIXES = (".md", ".html", ".htm", ".wbrun.json", ".png", ".svg", ".csv")
_DEPTHS = ("*", "*/*", "*/*/*")  # A run's folder holds checkpoints, and each may hold adapters.
_checkpoints: set[str] = set()
_files: set[str] = set()


def remember(*checkpoints: str | None, file: str | None = None) -> None:
    """Add checkpoints, each of which stands for all its files, and a single `file` such as a text."""
    _checkpoints.update(filter(None, checkpoints))
    _files.update(filter(None, [file]))


def remember_request(request: Request[Any]) -> None:
    if not isinstance(request, ListFolder):
        remember(*(getattr(request, name, None) for name in _CHECKPOINT_FIELDS), file=getattr(request, "text", None))


def refuse_overwriting(output: Path) -> None:
    """Raise `TargetIsInput` if `output` is an input, by its own name or through a symbolic or a hard link."""
    try:
        wanted = output.stat()
    except OSError:
        return
    for path in _candidates(output):
        with suppress(OSError):
            if os.path.samestat(wanted, path.stat()):
                message = f"Writing {output} would overwrite an input, {path}."
                raise TargetIsInput(message, file=output, remedy="Choose another name.")


def _candidates(output: Path) -> Iterator[Path]:
    for typed in _files:
        with suppress(OSError, WeighbridgeError):
            yield local_path(typed)
    for typed in _checkpoints:
        with suppress(OSError, WeighbridgeError):
            path = local_path(typed)
            yield from _files_of(path) if path.exists() else _in_hub_cache(output)


def _files_of(checkpoint: Path) -> Iterator[Path]:
    """Yield a checkpoint's files, with its model card, but without the reports that were saved among them."""
    if checkpoint.is_dir():
        found = (path for pattern in _DEPTHS for path in checkpoint.glob(pattern))
        yield from (path for path in found if path.name == "README.md" or not _is_output(path))
    else:
        yield checkpoint
        yield from (path for path in checkpoint.parent.iterdir() if not _is_output(path))


def _is_output(path: Path) -> bool:
    return path.name.lower().endswith(_OUTPUT_SUFFIXES)


def _in_hub_cache(output: Path) -> list[Path]:
    """Return the file that `output` leads to, if it is in the cache that a Hub id is read from."""
    from huggingface_hub.constants import HF_HUB_CACHE

    real = Path(os.path.realpath(output))
    return [real] if real.is_relative_to(os.path.realpath(HF_HUB_CACHE)) else []
