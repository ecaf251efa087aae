"""Lists a config's fields, or a GGUF file's metadata, for display and within a bounded size."""

import json
from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import Any

from weighbridge.engine.api.results.description import ConfigField, ConfigFile
from weighbridge.engine.checkpoints.formats.gguf_file import Array
from weighbridge.engine.util.units import plural

MAX_FIELDS = 1000
_MAX_CHARACTERS = 300
_MAX_INLINE_ITEMS = 8
_MAX_ARRAY_ITEMS = 256  # Enough for a value for each layer. A longer array is part of the vocabulary.


def list_fields(name: str, config: dict[str, Any]) -> ConfigFile:
    """List the fields in the file's order. If there are too many, the most deeply nested ones are left out."""
    found: dict[tuple[int, ...], ConfigField] = {}
    sections: deque[tuple[tuple[int, ...], tuple[str, ...], Any]] = deque([((), (), config)])
    is_complete = True
    while sections:
        position, path, section = sections.popleft()
        room = MAX_FIELDS - len(found)
        is_complete &= len(section) <= room
        for number, (key, value) in enumerate(islice(_entries(section), room)):
            field = found[(*position, number)] = ConfigField((*path, _shortened(str(key))), _as_text(value))
            if _is_section(value):
                sections.append(((*position, number), field.path, value))
    return ConfigFile(name, tuple(found[position] for position in sorted(found)), is_complete)


def list_metadata(name: str, metadata: dict[str, Any]) -> ConfigFile:
    """List a GGUF file's keys. A long array is given by its length alone."""
    return list_fields(name, {key: _decoded(value) for key, value in metadata.items()})


def _decoded(value: Any) -> Any:
    if isinstance(value, Array) and value.count <= _MAX_ARRAY_ITEMS and (value.data or not value.count):
        return [*map(_decoded, value.items())]
    # GGUF's floats are float32, which would turn 1e-05 into 9.999999747378752e-06.
    return float(f"{value:.7g}") if isinstance(value, float) else value


def _entries(section: dict[str, Any] | list[Any]) -> Iterable[tuple[object, Any]]:
    return section.items() if isinstance(section, dict) else enumerate(section)


def _is_section(value: Any) -> bool:
    """Return whether a value has fields of its own. A short list of plain values fits on one line instead."""
    if isinstance(value, list):
        return len(value) > _MAX_INLINE_ITEMS or any(isinstance(each, dict | list) for each in value)
    return isinstance(value, dict) and bool(value)


def _as_text(value: Any) -> str:
    if isinstance(value, Array):
        return plural(value.count, "item")
    if _is_section(value):
        return plural(len(value), "field" if isinstance(value, dict) else "item")
    return _shortened(json.dumps(value, ensure_ascii=False))


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:_MAX_CHARACTERS]}…"
