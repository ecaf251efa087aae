"""Reads a panel's saved state, which comes from a file that the user may have edited."""

from collections.abc import Mapping
from typing import Any


def saved_text(saved: Mapping[str, Any], key: str) -> str:
    """Return the text that is saved under a key, or "" if it is absent or of another type."""
    value = saved.get(key)
    return value if isinstance(value, str) else ""
