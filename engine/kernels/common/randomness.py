"""Lets backward draw the same dropout masks as forward did."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


class RandomState:
    """The global generators as they are now: the CPU's, and that of `device`."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._host = torch.get_rng_state()
        self._own = None if device.type in ("cpu", "meta") else torch.get_device_module(device).get_rng_state(device)

    @contextmanager
    def replayed(self) -> Iterator[None]:
        """Go back to this state, and leave the generators afterwards as they were found."""
        found = RandomState(self._device)
        self.restore()
        try:
            yield
        finally:
            found.restore()

    def restore(self) -> None:
        torch.set_rng_state(self._host)
        if self._own is not None:
            torch.get_device_module(self._device).set_rng_state(self._own, self._device)
