"""Finds the `checkpoint-N` folders of a training run, and the adapters in them."""

import re
from pathlib import Path

from .file_names import ADAPTER_CONFIG, ADAPTER_NAMES

_STEP_FOLDER = re.compile(r"checkpoint-([0-9]{1,12})")
ANY_STEP_FOLDER = re.compile(r"(?:checkpoint-|global_step_|step-)([0-9]{1,12})")
"""Trainer's name for a checkpoint's folder, verl's and torchtitan's."""


def step_of(folder: Path, pattern: re.Pattern[str] = _STEP_FOLDER) -> int | None:
    """Return the step in the name of a `checkpoint-N` folder, or None for any other name."""
    match = pattern.fullmatch(folder.name)
    return int(match[1]) if match else None


def step_folders(run: Path, pattern: re.Pattern[str] = _STEP_FOLDER) -> list[tuple[int, Path]]:
    """Return the step number and the path of each `checkpoint-N` folder of a run, by step."""
    try:
        steps = ((step_of(path, pattern), path) for path in run.iterdir())
        return sorted((step, path) for step, path in steps if step is not None and path.is_dir())
    except OSError:
        return []


def _adapter_folder(folder: Path, names: tuple[str, ...]) -> Path | None:
    """Return the folder that holds a file with one of these `names`: `folder` itself, or else one of its subfolders.

    PEFT saves a named adapter in a subfolder. Return None if no subfolder has such a file, or if several do.
    """
    direct = (folder for name in names if (folder / name).exists())
    named = sorted({path.parent for name in names for path in folder.glob(f"*/{name}")})
    return next(direct, named[0] if len(named) == 1 else None)


def adapter_checkpoints(
    folder: Path, names: tuple[str, ...] = (*ADAPTER_NAMES, ADAPTER_CONFIG)
) -> list[tuple[int, Path]]:
    """Return the step number and the adapter's folder for each `checkpoint-N` that holds one of `names`, by step."""
    try:
        return [(step, adapter) for step, path in step_folders(folder) if (adapter := _adapter_folder(path, names))]
    except OSError:
        return []
