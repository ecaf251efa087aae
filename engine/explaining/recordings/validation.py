"""Checks a parsed line against the record types that `recording/format.py` declares."""

import math
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from weighbridge.engine.recording.format import Record

_MAX_NUMBER = 2**63
_FIELDS = {
    get_args(get_type_hints(kind)["type"])[0]: (get_type_hints(kind), kind.__required_keys__)
    for kind in get_args(Record)
}


def is_malformed(record: dict[str, Any]) -> bool:
    """Return whether a record of a known type lacks a field, or has a value of the wrong type."""
    hints, required = _FIELDS.get(record["type"], ({}, frozenset()))
    return not required <= record.keys() or not all(
        _conforms(record[name], hint) for name, hint in hints.items() if name in record
    )


def _conforms(value: Any, hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_conforms(value, each) for each in arguments)
    if origin is Literal:  # A later recorder may know more phases or reasons.
        return isinstance(value, str)
    if origin is list:
        return isinstance(value, list) and all(_conforms(each, arguments[0]) for each in value)
    if origin is dict:
        return isinstance(value, dict) and all(_conforms(each, arguments[1]) for each in value.values())
    if hint in (int, float):
        return isinstance(value, int | hint) and abs(value) < _MAX_NUMBER and math.isfinite(value)
    return hint is Any or isinstance(value, hint or NoneType)
