"""Replaces functions of torch for the length of a trace, for the tracing thread alone.

A `TorchFunctionMode` would be tidier, but torch suspends it during `backward`, where checkpointing runs forward again.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from weighbridge.engine.kernels.common import dry_run


@contextmanager
def substituted(owner: Any, name: str, substitute: Callable[..., Any]) -> Iterator[None]:
    """Send calls of `owner.name` from a dry run to `substitute`. Other threads still get the original."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: (substitute if dry_run.is_active() else original)(*args, **kwargs))
    try:
        yield
    finally:
        setattr(owner, name, original)
