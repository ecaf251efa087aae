"""Reads how much RAM the engine uses and has available, and returns freed RAM to the system."""

import ctypes
import gc
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from weighbridge.engine.api.events import DeviceMemory
from weighbridge.engine.util import host_memory


def resident_bytes() -> int:
    """Return this process's resident set size."""
    return int(psutil.Process().memory_info().rss)


def ram() -> DeviceMemory:
    """Return the live reading for RAM: this process's resident size, out of the machine's total."""
    return DeviceMemory("RAM", "the engine's process", "cpu", resident_bytes(), psutil.virtual_memory().total)


def available_bytes(cgroup: Path = host_memory.CGROUP) -> int:
    """Return the RAM that this process can still take, within both the host's free memory and a container's limit."""
    return host_memory.within_container(int(psutil.virtual_memory().available), cgroup)


def release() -> None:
    """Collect garbage and return freed memory to the system. Otherwise glibc keeps freed blocks under 32 MiB."""
    gc.collect()
    if sys.platform == "linux":
        with suppress(AttributeError):  # musl has no malloc_trim, and does not need it.
            ctypes.CDLL(None).malloc_trim(0)
