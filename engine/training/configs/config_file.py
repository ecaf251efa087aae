"""The keys and values of a training config, and the parsers of values as people write them."""

import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.util import units

_T = TypeVar("_T")
_TRUE_WORDS = ("true", "yes", "on", "y", "t", "1")
_FALSE_WORDS = ("false", "no", "off", "n", "f", "0")
_NULL_WORDS = ("", "none", "null")
_MAX_SHOWN_CHARACTERS = 100


@dataclass(frozen=True)
class ConfigFile:
    """A config's values. A key with a dot in it, such as `env.NAME`, names a value inside a mapping.

    `syntax` is the one that changes are written in. A training_args.bin comes from Python.
    """

    path: Path
    syntax: Literal["yaml", "json", "python"]
    values: Mapping[str, Any]
    lines: Mapping[str, int] = field(default_factory=dict)

    def get(self, key: str) -> Any:
        """Return a key's value, or None if it is absent, null or blank."""
        value: Any = self.values
        for name in key.split("."):
            value = as_mapping(value).get(name)
        return None if isinstance(value, str) and value.strip().lower() in _NULL_WORDS else value

    def is_on(self, key: str) -> bool:
        """Return whether a key has any value other than false, zero or an empty one."""
        return is_on(self.get(key))

    def spelling(self, *keys: str) -> str:
        """Return the key that this file uses for a setting that has several alternative keys.

        That is the first of `keys` with a value. If none has one it is the last, so list the usual key last.
        """
        return next((key for key in keys if self.get(key) is not None), keys[-1])

    def parse(self, key: str, parser: Callable[[Any], _T]) -> _T | None:
        """Return a key's parsed value, or None if it has none. A parser's ValueError is reported with the line."""
        try:
            return None if (value := self.get(key)) is None else parser(value)
        except ValueError as error:
            raise self.error(key, str(error)) from error

    def error(self, key: str, reason: str) -> BadRequest:
        line = self.lines.get(key.partition(".")[0])
        place = f"{self.path.name}, line {line}" if line else self.path.name
        return BadRequest(f"{place}, {key}: {reason}", file=self.path, remedy=f"Correct {key} in the file.")

    def find(self, written: str) -> Path | None:
        """Resolve a path that is written in the config, or return None if nothing is there.

        Look in the current folder first, as the training tool does, and then in the config's own folder.
        """
        path = Path(os.path.expanduser(written))  # noqa: PTH111 - Path.expanduser raises for an unknown user.
        return next(filter(os.path.exists, (path.absolute(), self.path.parent / path)), None)

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        return replace(self, values=nested(changes, self.values))


def nested(changes: Mapping[str, Any], base: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `base` with `changes` applied. A key such as `outer.inner` sets a value in a nested mapping."""
    values = dict(base)
    for key, value in changes.items():
        outer, _, inner = key.partition(".")
        values[outer] = {**as_mapping(values.get(outer)), inner: value} if inner else value
    return values


def as_mapping(value: Any) -> Mapping[str, Any]:
    """Return a mapping, which Trainer also accepts as a string of JSON. Any other value gives an empty one."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return value if isinstance(value, Mapping) else {}


def is_on(value: Any) -> bool:
    return value.strip().lower() not in (*_FALSE_WORDS, *_NULL_WORDS) if isinstance(value, str) else bool(value)


def shown(value: Any) -> str:
    """Return a value as one short line."""
    if isinstance(value, list | tuple):
        line = ", ".join(map(str, value))
    else:
        line = json.dumps(value) if value is None or isinstance(value, bool) else str(value)
    line = " ".join(line.split())
    return line if len(line) <= _MAX_SHOWN_CHARACTERS else f"{line[:_MAX_SHOWN_CHARACTERS]}…"


def switch(value: Any) -> bool:
    if (written := str(value).strip().lower()) not in (*_TRUE_WORDS, *_FALSE_WORDS):
        raise ValueError(f"{shown(value)!r} is neither true nor false.")
    return written in _TRUE_WORDS


def count(value: Any) -> int:
    return units.parse_count(shown(value))


def number(value: Any) -> float:
    """Parse a number. YAML reads one such as 2e-4 as a string."""
    return units.parse_number(shown(value))


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{shown(value)!r} is not a name. Write one name, in quotes if it looks like a number.")
    return value.strip()


def word(value: Any) -> str:
    """Parse one of a set of words, in any case. YAML reads a bare `no` as false."""
    return "no" if value is False else text(value).lower()


def names(value: Any) -> tuple[str, ...]:
    """Parse a list of names, or a string of them with commas or spaces between."""
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(name for item in items for name in re.split(r"[,\s]+", text(item)) if name)


def dtype(value: Any) -> str:
    """Parse a dtype, or `auto` for the one that the model is stored in."""
    return "auto" if word(value) == "auto" else units.parse_dtype(value)
