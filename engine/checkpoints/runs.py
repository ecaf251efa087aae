"""A training run's folder, with an adapter in each checkpoint-N."""

import re
from pathlib import Path

from .layout import ADAPTER_CONFIG, ADAPTER_NAMES

_STEP = re.compile(r"checkpoint-([0-9]{1,12})")


def adapter_checkpoints(
    folder: Path, names: tuple[str, ...] = (*ADAPTER_NAMES, ADAPTER_CONFIG)
) -> list[tuple[int, Path]]:
    """The step and the folder of each that holds one of `names`, in order."""
    try:
        steps = sorted((int(match[1]), path) for path in folder.iterdir() if (match := _STEP.fullmatch(path.name)))
        return [(step, path) for step, path in steps if any((path / name).exists() for name in names)]
    except OSError:
        return []
