"""Finds the Python environments on this machine that have torch, without running any of them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .engine_choice import interpreter_at

_IN_HOME = (
    "*conda*",
    "*forge*",
    "*mamba*",
    "*/envs/*",
    ".virtualenvs/*",
    ".pyenv/versions/*",
    ".cache/pypoetry/virtualenvs/*",
    "*venv*",
    "*venv*/*",
    *(f"{depth}{name}" for depth in ("[!.]*/", "[!.]*/[!.]*/") for name in (".venv", "venv")),
)
_TORCH = ("lib/python3*/site-packages/torch-*.dist-info", "Lib/site-packages/torch-*.dist-info")


def _places() -> Iterator[Path]:
    yield from (Path(place) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if (place := os.environ.get(name)))
    yield from (Path(name).absolute() for name in (".venv", "venv", "/opt/conda"))
    with suppress(OSError, ValueError):
        yield from map(Path, (Path.home() / ".conda/environments.txt").read_text(encoding="utf-8").splitlines())
    for pattern in _IN_HOME:
        with suppress(OSError):
            yield from sorted(Path.home().glob(pattern))


def with_torch() -> dict[str, str]:
    """Each one's folder, and its version of torch."""
    found = {}
    for place in _places():
        with suppress(OSError):
            if interpreter_at(place) and (record := next((each for at in _TORCH for each in place.glob(at)), None)):
                found[str(place)] = record.stem.removeprefix("torch-")
    return found
