"""Decodes the lines that the worker sends into typed events, and validates their fields."""

import json
import re
from typing import get_args

import msgspec

from weighbridge.engine.api import protocol
from weighbridge.engine.api.errors import EngineUnavailable
from weighbridge.engine.api.events import Done, Event
from weighbridge.engine.api.requests import request_types, result_type

_RESULT_TYPES = tuple(map(result_type, request_types()))
_TYPES_BY_NAME = {kind.__name__: kind for kind in (*get_args(Event), *_RESULT_TYPES)}


def is_greeting(line: bytes) -> bool:
    """Return whether a line is the worker's greeting. Raises `EngineUnavailable` for another protocol version.

    The greeting need not start the line, because an ssh login may print text with no final newline before it.
    """
    if not (found := re.search(rb'\{"protocol": ?([0-9]+)\}\s*$', line)):
        return False
    if (version := int(found[1])) != protocol.VERSION:
        message = f"The engine uses protocol version {version}, but this program uses version {protocol.VERSION}."
        raise EngineUnavailable(message, remedy="Restart Weighbridge: it may have been upgraded while it was open.")
    return True


def decode(line: bytes) -> tuple[int, Event]:
    """Return the job id and the event in a line. A result is wrapped in `Done`."""
    # Unlike msgspec's parser, json accepts the lone surrogates with which Python represents non-UTF-8 file names.
    message = json.loads(line)
    try:
        payload = msgspec.convert(message["data"], _TYPES_BY_NAME[message["type"]])
    except msgspec.ValidationError as error:  # In msgspec 0.19 this is not a ValueError.
        raise ValueError(str(error)) from error
    return message["job"], Done(payload) if isinstance(payload, _RESULT_TYPES) else payload
