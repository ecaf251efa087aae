"""Samples current memory use for the live chart. Sampling misses short peaks, so those are measured by `peaks`."""

import os
import sys
import time
from contextlib import suppress
from typing import Any

from weighbridge.engine.api.events import DeviceMemory, MemorySample

from .nvidia import Nvml, with_allocator_counters


class MemoryMonitor:
    """Reads the current memory use of every GPU and of the engine's process, without importing torch."""

    def __init__(self) -> None:
        self._nvml = Nvml(_process_name)

    def sample(self) -> MemorySample:
        """Return a reading for each GPU, then one for RAM. torch's own counters appear once a job has imported it."""
        at_seconds = time.perf_counter()
        readings = self._nvml.read()
        devices = list(readings.values())
        if torch := _imported_torch():
            with suppress(RuntimeError):  # After a CUDA fault, fall back on the driver's figures alone.
                devices = with_allocator_counters(readings, torch.cuda) + _mps_readings(torch)
        with suppress(ImportError):  # The worker may be a Python that has no psutil.
            from .system import ram

            devices.append(ram())
        return MemorySample(at_seconds, tuple(devices))


def _imported_torch() -> Any:
    """Return the torch module if it has been fully imported, and otherwise None."""
    torch = sys.modules.get("torch")
    return None if getattr(getattr(torch, "__spec__", None), "_initializing", False) else torch


def _mps_readings(torch: Any) -> list[DeviceMemory]:
    if not torch.backends.mps.is_available():
        return []
    mps = torch.mps
    return [
        DeviceMemory(
            "MPS",
            "Apple GPU",
            "mps",
            used_bytes=None,
            total_bytes=mps.recommended_max_memory(),
            allocated_bytes=mps.current_allocated_memory(),
            reserved_bytes=mps.driver_allocated_memory(),
        )
    ]


def _process_name(pid: int) -> str:
    if pid == os.getpid():
        return "Weighbridge engine"
    with suppress(Exception):  # No psutil, no such process in this container, or no permission.
        import psutil

        return str(psutil.Process(pid).name())
    return "unknown"
