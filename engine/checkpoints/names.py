"""Sorts tensor names as people expect, and finds the layer and module that each name refers to."""

import re
from collections.abc import Mapping
from functools import lru_cache

_LAYER = re.compile(r"(?:(?P<stack>.*?)\.)??(?P<layer>[0-9]{1,6})\.(?P<module>.+)")
_EXPERT = re.compile(r"(?<=experts\.)[0-9]+")
_DIGITS = re.compile(r"[0-9]+")


@lru_cache(maxsize=1 << 14)
def _segment_key(segment: str) -> tuple[str, str]:
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), segment), segment


def natural_key(name: str) -> tuple[tuple[str, str], ...]:
    """Return a sort key that puts `layers.2` before `layers.10`, and keeps names with one dotted prefix together."""
    return tuple(map(_segment_key, name.split(".")))


def layers_and_modules(paths: Mapping[str, str]) -> dict[str, tuple[int | None, str]]:
    """Map each name to the layer number and the module in its dotted path. Outside the layers, the number is None.

    All the experts of a layer count as one module. An encoder's and a decoder's modules are kept apart.
    """
    matches = {name: _LAYER.fullmatch(path) for name, path in paths.items()}
    has_several_stacks = len({match["stack"] for match in matches.values() if match}) > 1

    def place(name: str) -> tuple[int | None, str]:
        if not (match := matches[name]):
            return None, paths[name]
        module = _EXPERT.sub("*", match["module"])
        return int(match["layer"]), f"{match['stack']}: {module}" if has_several_stacks else module

    return {name: place(name) for name in paths}
