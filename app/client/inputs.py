"""Remembers the paths that this process has been asked to read, so that no report or export overwrites one."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from weighbridge.engine.api.errors import TargetIsInput, WeighbridgeError
from weighbridge.engine.api.options import options_of
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Request

_EXPORT_SUFFIXES = (".md", ".html", ".htm", ".wbrun.json", ".png", ".svg", ".csv")
_CHECKPOINT_GLOBS = ("*", "*/*", "*/*/*")  # A run's folder holds checkpoints, and each may hold adapters.
_typed_paths: dict[str, set[str]] = {"checkpoint": set(), "file": set()}


def remember_file(file: str) -> None:
    """Record a single file that a front end reads itself, such as saved results."""
    _typed_paths["file"].add(file)


def remember_request(request: Request[Any]) -> None:
    """Record the paths that a request reads. A checkpoint's path stands for all of its files."""
    for option in options_of(type(request)).values():
        if option.reads and (typed := getattr(request, option.name)):
            _typed_paths[option.reads].add(typed)


def refuse_overwriting(output: Path) -> None:
    """Raise `TargetIsInput` if `output` is an input, by its own name or through a symbolic or a hard link."""
    try:
        output_stat = output.stat()
    except OSError:
        return
    for path in _input_files(output):
        with suppress(OSError):
            if os.path.samestat(output_stat, path.stat()):
                message = f"Writing {output} would overwrite an input, {path}."
                raise TargetIsInput(message, file=output, remedy="Choose another name.")


def _input_files(output: Path) -> Iterator[Path]:
    """Yield every input file that `output` could be the same file as."""
    for typed in _typed_paths["file"]:
        with suppress(OSError, WeighbridgeError):
            yield local_path(typed)
    for typed in _typed_paths["checkpoint"]:
        with suppress(OSError, WeighbridgeError):
            path = local_path(typed)
            yield from _files_of(path) if path.exists() else _in_hub_cache(output)


def _files_of(checkpoint: Path) -> Iterator[Path]:
    """Yield a checkpoint's files, with its model card, but without the reports that were saved among them."""
    if checkpoint.is_dir():
        found = (path for pattern in _CHECKPOINT_GLOBS for path in checkpoint.glob(pattern))
        yield from (path for path in found if path.name == "README.md" or not _is_export(path))
    else:
        yield checkpoint
        yield from (path for path in checkpoint.parent.iterdir() if not _is_export(path))


def _is_export(path: Path) -> bool:
    return path.name.lower().endswith(_EXPORT_SUFFIXES)


def _in_hub_cache(output: Path) -> list[Path]:
    """Return the file that `output` resolves to, if that is in the cache from which Hub ids are read."""
    from huggingface_hub.constants import HF_HUB_CACHE

    resolved = Path(os.path.realpath(output))
    return [resolved] if resolved.is_relative_to(os.path.realpath(HF_HUB_CACHE)) else []
