"""Takes the samples for the live memory line. Polling misses peaks: those come from `peaks`."""

import os
import sys
import time
from contextlib import suppress
from typing import Any

from weighbridge.engine.api.events import DeviceMemory, MemorySample

from .nvidia import Nvml, with_allocator


class Monitor:
    def __init__(self) -> None:
        self._nvml = Nvml(_process_name)

    def sample(self) -> MemorySample:
        """GPUs first, then RAM. The allocators' counters appear once a job has imported torch."""
        at_seconds = time.perf_counter()
        readings = self._nvml.read()
        devices = list(readings.values())
        if torch := _imported_torch():
            with suppress(RuntimeError):  # After a CUDA fault, the driver's figures are still worth having.
                devices = with_allocator(readings, torch.cuda) + _apple(torch)
        with suppress(ImportError):  # The worker may be a Python that has no psutil.
            from .system import ram

            devices.append(ram())
        return MemorySample(at_seconds, tuple(devices))


def _imported_torch() -> Any:
    torch = sys.modules.get("torch")
    return None if getattr(getattr(torch, "__spec__", None), "_initializing", False) else torch


def _apple(torch: Any) -> list[DeviceMemory]:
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
