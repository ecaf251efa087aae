"""Decodes the worker's lines into typed events, and checks them on the way."""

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
    """What a login prints comes before it, and may not end its last line."""
    if not (found := re.search(rb'\{"protocol": ?([0-9]+)\}\s*$', line)):
        return False
    if (version := int(found[1])) != protocol.VERSION:
        message = f"The engine speaks version {version} of the protocol, and this program version {protocol.VERSION}."
        raise EngineUnavailable(message, remedy="Restart Weighbridge: it may have been upgraded while it was open.")
    return True


def decode(line: bytes) -> tuple[int, Event]:
    # The standard parser, unlike msgspec's, lets through the lone surrogates that stand for non-UTF-8 file names.
    message = json.loads(line)
    payload = msgspec.convert(message["data"], _TYPES_BY_NAME[message["type"]])
    return message["job"], Done(payload) if isinstance(payload, _RESULT_TYPES) else payload
