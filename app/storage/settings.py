"""The user's settings, which are kept in `settings.json`."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import CannotWrite
from weighbridge.engine.api.findings import Finding

from .atomic_write import write_atomically

VERSION = 1


def path() -> Path:
    return platformdirs.user_config_path("weighbridge", appauthor=False) / "settings.json"


def _read() -> dict[str, Any] | None:
    """Return the file's fields, or None if it is missing, unreadable or not a JSON object."""
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(fields := json.loads(path().read_bytes()), dict):
            return fields
    return None


def load() -> dict[str, Any]:
    """Return the settings, or an empty dict if the file is missing or damaged."""
    return _read() or {}


def damage_warning() -> Finding | None:
    """Return a warning if the settings file exists but is damaged, or else None.

    Without the warning, the user would not notice that jobs run on the default engine.
    """
    if _read() is not None or not os.path.lexists(path()):
        return None
    remedy = "Correct the file, or save your settings again, which keeps a copy of it as settings.damaged.json."
    return Finding(
        "warning",
        Code.SETTINGS_DAMAGED,
        path().name,
        f"{path()} is not valid JSON, or cannot be read, so the defaults are in use.",
        remedy,
    )


def save(**changes: Any) -> None:
    """Change these settings and keep all others, unknown ones included. Raises `CannotWrite`.

    A damaged file is first copied to `settings.damaged.json`.
    """
    target, fields = path(), _read()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if fields is None and target.exists():
            shutil.copyfile(target, target.with_suffix(".damaged.json"))
    except OSError as error:
        raise CannotWrite(f"{target} cannot be written: {error.strerror}.", file=target) from error
    write_atomically(target, json.dumps({"version": VERSION} | (fields or {}) | changes, indent=2).encode() + b"\n")


def saved_engine() -> str:
    saved = load().get("engine")
    return saved if isinstance(saved, str) else "builtin"


def engine() -> str:
    """Return the engine to use: that of WEIGHBRIDGE_ENGINE, which --engine sets, or else the saved one."""
    return os.environ.get("WEIGHBRIDGE_ENGINE") or saved_engine()
