"""Finds the Python environments on this machine that have torch, without running any of them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .engine_choice import interpreter_at

_HOME_GLOBS = (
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
_TORCH_GLOBS = ("lib/python3*/site-packages/torch-*.dist-info", "Lib/site-packages/torch-*.dist-info")


def _candidate_folders() -> Iterator[Path]:
    yield from (Path(folder) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if (folder := os.environ.get(name)))
    yield from (Path(name).absolute() for name in (".venv", "venv", "/opt/conda"))
    with suppress(OSError, ValueError):
        yield from map(Path, (Path.home() / ".conda/environments.txt").read_text(encoding="utf-8").splitlines())
    for pattern in _HOME_GLOBS:
        with suppress(OSError):
            yield from sorted(Path.home().glob(pattern))


def find_with_torch() -> dict[str, str]:
    """Return the version of torch in each environment that was found, by the environment's folder."""
    versions = {}
    for folder in _candidate_folders():
        with suppress(OSError):
            dist_infos = (path for pattern in _TORCH_GLOBS for path in folder.glob(pattern))
            if interpreter_at(folder) and (dist_info := next(dist_infos, None)):
                versions[str(folder)] = dist_info.stem.removeprefix("torch-")
    return versions
