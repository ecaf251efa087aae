"""The protocol between a front end and the worker: one JSON object per line.

To the worker:    {"run": JOB, "type": "Inspect", "data": {...}}   start or resume JOB, pausing any other
                  {"cancel": JOB}
                  {}                                               a heartbeat, when there is nothing else to send
From the worker:  {"protocol": VERSION}                            once, first
                  {"job": JOB, "type": "BytesDone", "data": {...}} an event, or the result that ends JOB
"""

import json
from typing import Any

from .events import Done, Event
from .requests import Request, request_types

VERSION = 1
NO_JOB = 0
"""The job id of events that belong to the worker itself, such as memory samples."""
HEARTBEAT, HEARTBEAT_SECONDS = b"{}\n", 5
SILENCE_TIMEOUT_SECONDS = 60
"""A remote worker exits after receiving nothing for this long, because a connection can die without closing."""
SILENCE_TIMEOUT_VARIABLE = "WEIGHBRIDGE_SILENCE_TIMEOUT_SECONDS"
"""The environment variable that passes that timeout to a worker. Without it there is no timeout."""


def _dataclass_fields(value: Any) -> dict[str, Any]:
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


def _encode(**message: object) -> bytes:
    return json.dumps(message, default=_dataclass_fields, separators=(",", ":")).encode() + b"\n"


def greeting_line() -> bytes:
    """Encode the worker's first line, which gives the protocol's version."""
    return _encode(protocol=VERSION)


def run_line(job: int, request: Request[Any]) -> bytes:
    return _encode(run=job, type=type(request).__name__, data=request)


def cancel_line(job: int) -> bytes:
    return _encode(cancel=job)


def event_line(job: int, event: Event) -> bytes:
    payload = event.result if isinstance(event, Done) else event
    return _encode(job=job, type=type(payload).__name__, data=payload)


def decode_request(message: dict[str, Any]) -> Request[Any]:
    """Rebuild the request in a parsed `run` line. Requests are flat, so the standard library is enough for this."""
    kind = next(kind for kind in request_types() if kind.__name__ == message["type"])
    return kind(**{key: tuple(value) if isinstance(value, list) else value for key, value in message["data"].items()})
