"""Decodes the worker's lines into typed events, and checks them on the way."""

import json
from typing import get_args

import msgspec

from ..engine import protocol
from ..engine.events import Done, Event
from ..engine.results import Result

_TYPES = {kind.__name__: kind for kind in (*get_args(Event), *get_args(Result))}


def check_greeting(line: bytes) -> None:
    if line.strip() != protocol.greeting_line().strip():
        raise ValueError(f"it greeted with {line[:80]!r}, not with version {protocol.VERSION} of the protocol")


def decode(line: bytes) -> tuple[int, Event]:
    # The standard parser, unlike msgspec's, lets through the lone surrogates that stand for non-UTF-8 file names.
    message = json.loads(line)
    payload = msgspec.convert(message["data"], _TYPES[message["type"]])
    return message["job"], Done(payload) if isinstance(payload, Result) else payload
