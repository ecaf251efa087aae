"""A training run's folder, with an adapter in each checkpoint-N."""

import re
from pathlib import Path

from .weight_sets import ADAPTER_CONFIG, ADAPTER_NAMES

_STEP = re.compile(r"checkpoint-([0-9]{1,12})")


def _holder(folder: Path, names: tuple[str, ...]) -> Path | None:
    """An adapter that has a name is saved in a folder of that name."""
    own = (folder for name in names if (folder / name).exists())
    named = sorted({path.parent for name in names for path in folder.glob(f"*/{name}")})
    return next(own, named[0] if len(named) == 1 else None)


def adapter_checkpoints(
    folder: Path, names: tuple[str, ...] = (*ADAPTER_NAMES, ADAPTER_CONFIG)
) -> list[tuple[int, Path]]:
    """The step and the folder of each that holds one of `names`, in order."""
    try:
        steps = sorted((int(match[1]), path) for path in folder.iterdir() if (match := _STEP.fullmatch(path.name)))
        return [(step, holder) for step, path in steps if (holder := _holder(path, names))]
    except OSError:
        return []
