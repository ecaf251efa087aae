"""Works around a bug of MPS before macOS 15, which drops a result written to a view with a storage offset."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

AFFECTED_DEVICE_TYPES = ("mps",)


@contextmanager
def safe_output(view: Tensor) -> Iterator[Tensor]:
    """Yield a tensor that is safe as an `out=`: the view itself, or on MPS a copy that is written back afterwards."""
    if view.device.type in AFFECTED_DEVICE_TYPES and view.storage_offset():
        copy = view.clone()
        yield copy
        view.copy_(copy)
    else:
        yield view
