"""Dry runs, in which the memory planner traces the kernels on fake CPU tensors as if they were on a given device type.

In a dry run the kernels choose that device type's chunk size, dtypes and backend. Loops that are marked with
`first_if_dry_run` run only their first iteration, which keeps the trace fast. The peak stays the same, because no later
iteration needs more memory than the first.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import TypeVar

_T = TypeVar("_T")
_emulated_device_type: ContextVar[str | None] = ContextVar("emulated_device_type", default=None)
_emulates_triton: ContextVar[bool] = ContextVar("emulates_triton", default=False)


@contextmanager
def on_device(device_type: str, *, has_triton: bool = True) -> Iterator[None]:
    """Run the kernels in dry-run mode inside the block, as if on `device_type`. Other threads are not affected."""
    token = _emulated_device_type.set(device_type)
    triton_token = _emulates_triton.set(has_triton and device_type == "cuda")
    try:
        yield
    finally:
        _emulates_triton.reset(triton_token)
        _emulated_device_type.reset(token)


def is_active() -> bool:
    """Return whether the calling thread is in a dry run."""
    return _emulated_device_type.get() is not None


def emulates_triton() -> bool:
    """Return whether this is a dry run for a GPU on which Triton works."""
    return _emulates_triton.get()


def effective_device_type(actual: str) -> str:
    """Return the device type that a dry run emulates, or `actual` outside a dry run."""
    return _emulated_device_type.get() or actual


def first_if_dry_run(items: Iterable[_T], count: int = 1) -> Iterable[_T]:
    """Return all the items in a real run, and only the first `count` in a dry run."""
    return islice(items, count) if is_active() else items
