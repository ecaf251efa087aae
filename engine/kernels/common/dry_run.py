"""Lets a step be traced on fake CPU tensors, as it would run on some kind of device.

The kernels then take that device's chunk, products and back end, and run each loop once: every turn needs the same
memory as the first, or less.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_kind: ContextVar[str | None] = ContextVar("kind", default=None)


@contextmanager
def rehearsing(kind: str) -> Iterator[None]:
    token = _kind.set(kind)
    try:
        yield
    finally:
        _kind.reset(token)


def is_on() -> bool:
    return _kind.get() is not None


def device_kind(device_type: str) -> str:
    return _kind.get() or device_type
