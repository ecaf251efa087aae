"""The order in which people expect tensor names."""

import re
from functools import lru_cache

_DIGITS = re.compile(r"[0-9]+")


@lru_cache(maxsize=1 << 14)
def _segment_key(segment: str) -> tuple[str, str]:
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), segment), segment


def natural_key(name: str) -> tuple[tuple[str, str], ...]:
    """Sorts `layers.2` before `layers.10`, and keeps all names under one dotted prefix together."""
    return tuple(map(_segment_key, name.split(".")))
