"""Reads the TOML data tables in `resources`."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any


@cache
def load_table(name: str) -> dict[str, Any]:
    """Return the parsed contents of `resources/<name>.toml`. The result is cached, so do not change it."""
    return tomllib.loads((files("weighbridge.resources") / f"{name}.toml").read_text(encoding="utf-8"))
