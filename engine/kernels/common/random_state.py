"""Saves and restores the random number generators, so that backward draws the same dropout masks as forward."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


class RandomState:
    """A copy of the current state of the global random number generators, for the CPU and for `device`."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._cpu_state = torch.get_rng_state()
        self._device_state = (
            None if device.type in ("cpu", "meta") else torch.get_device_module(device).get_rng_state(device)
        )

    @contextmanager
    def replayed(self) -> Iterator[None]:
        """Rewind the generators to this state inside the block, and put back their previous state afterwards."""
        previous = RandomState(self._device)
        self.restore()
        try:
            yield
        finally:
            previous.restore()

    def restore(self) -> None:
        """Set the generators to this state."""
        torch.set_rng_state(self._cpu_state)
        if self._device_state is not None:
            torch.get_device_module(self._device).set_rng_state(self._device_state, self._device)
