"""Checks the measured peaks and the live memory readings, by allocating a block of a known size."""

from collections.abc import Iterator

import torch

from weighbridge.engine.api.events import DeviceMemory
from weighbridge.engine.api.results.selftest import Figure
from weighbridge.engine.memory import devices
from weighbridge.engine.memory.monitor import Monitor
from weighbridge.engine.memory.peaks import track_peak

from .checks import CannotRun, Check, blocking, near, reserved

_BLOCK_BYTES = 256 << 20
_ALLOCATOR_TOLERANCE, _SYSTEM_TOLERANCE = 0.01, 0.1
_ATTEMPTS = 5


def checks(device: torch.device) -> Iterator[Check]:
    yield Check("Peak reading", blocking(_peak, device))
    if device.type != "cpu":
        yield Check("Live reading, allocator", blocking(_allocated, device))
    yield Check(f"Live reading, {'RAM' if device.type == 'cpu' else 'driver'}", blocking(_used, device))


def _block(device: torch.device) -> torch.Tensor:
    """Filled, since the system counts only the pages that were written."""
    block = torch.ones(_BLOCK_BYTES, dtype=torch.uint8, device=device)
    devices.synchronize(device)
    return block


def _peak(device: torch.device) -> list[Figure]:
    with track_peak(device) as reading:
        _block(device)
    peak = near("peak", reading.peak_bytes, "block", _BLOCK_BYTES, _ALLOCATOR_TOLERANCE)
    return [peak, *reserved(reading.reserved_bytes)]


def _around_a_block(monitor: Monitor, device: torch.device) -> tuple[DeviceMemory, DeviceMemory]:
    """Take the live reading before a block is allocated, and while it is held."""

    def read() -> DeviceMemory:
        return {each.device: each for each in monitor.sample().devices}[str(device)]

    _block(device)  # The first use of a device allocates more than the block.
    devices.release()
    before, _held = read(), _block(device)
    return before, read()


def _allocated(device: torch.device) -> list[Figure]:
    before, after = _around_a_block(Monitor(), device)
    rise_bytes = (after.allocated_bytes or 0) - (before.allocated_bytes or 0)
    return [near("rise", rise_bytes, "block", _BLOCK_BYTES, _ALLOCATOR_TOLERANCE)]


def _used(device: torch.device) -> list[Figure]:
    """Other programs move the driver's figure too, so a reading that disagrees is taken again."""
    monitor = Monitor()
    for _ in range(_ATTEMPTS):
        before, after = _around_a_block(monitor, device)
        if before.used_bytes is None or after.used_bytes is None:
            raise CannotRun("the driver does not say how much memory is in use")
        rise_bytes = after.used_bytes - before.used_bytes
        if before.reserved_bytes is None or after.reserved_bytes is None:
            figures = [near("rise", rise_bytes, "block", _BLOCK_BYTES, _SYSTEM_TOLERANCE)]
        else:
            figures = [
                near("rise", rise_bytes, "reserved", after.reserved_bytes - before.reserved_bytes, _SYSTEM_TOLERANCE),
                Figure("outside torch", "bytes", after.used_bytes - after.reserved_bytes),
            ]
        if not figures[0].fails:
            break
    return figures
