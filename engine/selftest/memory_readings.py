"""Checks the measured peaks and the live memory readings, by allocating a block of a known size."""

from collections.abc import Iterator

import torch

from weighbridge.engine.api.events import DeviceMemory
from weighbridge.engine.api.results.selftest import Figure
from weighbridge.engine.memory import devices
from weighbridge.engine.memory.monitor import MemoryMonitor
from weighbridge.engine.memory.peaks import track_peak

from .checks import CannotRun, Check, as_job, reserved_figures, size_figure

_BLOCK_BYTES = 256 << 20
_ALLOCATOR_TOLERANCE, _SYSTEM_TOLERANCE = 0.01, 0.1
_ATTEMPTS = 5


def checks(device: torch.device) -> Iterator[Check]:
    """Yield the checks of the measured peak and of each live reading that this device has."""
    yield Check("Peak reading", as_job(_check_peak, device))
    if device.type != "cpu":
        yield Check("Live reading, allocator", as_job(_check_allocator_reading, device))
    yield Check(f"Live reading, {'RAM' if device.type == 'cpu' else 'driver'}", as_job(_check_system_reading, device))


def _allocate_block(device: torch.device) -> torch.Tensor:
    """Allocate the test block and fill it, since the operating system counts only the pages that were written."""
    block = torch.ones(_BLOCK_BYTES, dtype=torch.uint8, device=device)
    devices.synchronize(device)
    return block


def _check_peak(device: torch.device) -> list[Figure]:
    with track_peak(device) as reading:
        _allocate_block(device)
    peak = size_figure("peak", reading.peak_bytes, "block", _BLOCK_BYTES, _ALLOCATOR_TOLERANCE)
    return [peak, *reserved_figures(reading.reserved_bytes)]


def _read_before_and_after(monitor: MemoryMonitor, device: torch.device) -> tuple[DeviceMemory, DeviceMemory]:
    """Return the live readings from before a block is allocated and from while it is held."""

    def read() -> DeviceMemory:
        return {each.device: each for each in monitor.sample().devices}[str(device)]

    _allocate_block(device)  # The first use of a device allocates more than the block.
    devices.release_unused_memory()
    before, _held = read(), _allocate_block(device)
    return before, read()


def _check_allocator_reading(device: torch.device) -> list[Figure]:
    before, after = _read_before_and_after(MemoryMonitor(), device)
    rise_bytes = (after.allocated_bytes or 0) - (before.allocated_bytes or 0)
    return [size_figure("rise", rise_bytes, "block", _BLOCK_BYTES, _ALLOCATOR_TOLERANCE)]


def _check_system_reading(device: torch.device) -> list[Figure]:
    """Check the driver's or the system's figure. Other programs change it too, so a mismatch is retried."""
    monitor = MemoryMonitor()
    for _ in range(_ATTEMPTS):
        before, after = _read_before_and_after(monitor, device)
        if before.used_bytes is None or after.used_bytes is None:
            raise CannotRun("the driver does not report how much memory is in use")
        rise_bytes = after.used_bytes - before.used_bytes
        if before.reserved_bytes is None or after.reserved_bytes is None:
            figures = [size_figure("rise", rise_bytes, "block", _BLOCK_BYTES, _SYSTEM_TOLERANCE)]
        else:
            figures = [
                size_figure(
                    "rise", rise_bytes, "reserved", after.reserved_bytes - before.reserved_bytes, _SYSTEM_TOLERANCE
                ),
                Figure("outside torch", "bytes", after.used_bytes - after.reserved_bytes),
            ]
        if not figures[0].fails:
            break
    return figures
