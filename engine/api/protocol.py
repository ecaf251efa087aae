"""The wire between a front end and the worker: one JSON object a line.

To the worker:    {"run": JOB, "type": "Inspect", "data": {...}}   start or resume JOB, pausing any other
                  {"cancel": JOB}
                  {}                                               a heartbeat, when there is nothing else to say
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
PATIENCE_VARIABLE, PATIENCE_SECONDS = "WEIGHBRIDGE_PATIENCE_SECONDS", 60
"""A link can die without closing, so a remote worker exits when it has heard nothing for this long."""


def _fields(value: Any) -> dict[str, Any]:
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


def _line(**message: object) -> bytes:
    return json.dumps(message, default=_fields, separators=(",", ":")).encode() + b"\n"


def greeting_line() -> bytes:
    return _line(protocol=VERSION)


def run_line(job: int, request: Request[Any]) -> bytes:
    return _line(run=job, type=type(request).__name__, data=request)


def cancel_line(job: int) -> bytes:
    return _line(cancel=job)


def event_line(job: int, event: Event) -> bytes:
    payload = event.result if isinstance(event, Done) else event
    return _line(job=job, type=type(payload).__name__, data=payload)


def decode_request(message: dict[str, Any]) -> Request[Any]:
    """Requests are flat, so that the worker can read them with the standard library."""
    kind = next(kind for kind in request_types() if kind.__name__ == message["type"])
    return kind(**{key: tuple(value) if isinstance(value, list) else value for key, value in message["data"].items()})
