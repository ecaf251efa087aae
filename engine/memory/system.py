"""Reads how much RAM the engine uses and has available, and returns freed RAM to the system."""

import ctypes
import gc
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from weighbridge.engine.api.events import DeviceMemory

# For cgroups v2 and v1: the files with the limit, the usage and the statistics, and the key of the reclaimable cache.
_CGROUP_FILES = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat", "total_inactive_file"),
)


def resident_bytes() -> int:
    """Return this process's resident set size."""
    return int(psutil.Process().memory_info().rss)


def ram() -> DeviceMemory:
    """Return the live reading for RAM: this process's resident size, out of the machine's total."""
    return DeviceMemory("RAM", "the engine's process", "cpu", resident_bytes(), psutil.virtual_memory().total)


def available_bytes(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the RAM that this process can still take, within both the host's free memory and a container's limit."""
    available = int(psutil.virtual_memory().available)
    for limit, used, statistics, cache in _CGROUP_FILES:
        with suppress(OSError, ValueError):
            counters = dict(line.split() for line in (cgroup / statistics).read_text().splitlines())
            room = int((cgroup / limit).read_text()) - int((cgroup / used).read_text()) + int(counters.get(cache, 0))
            available = min(available, room)
    return available


def release() -> None:
    """Collect garbage and return freed memory to the system. Otherwise glibc keeps freed blocks under 32 MiB."""
    gc.collect()
    if sys.platform == "linux":
        with suppress(AttributeError):  # musl has no malloc_trim, and does not need it.
            ctypes.CDLL(None).malloc_trim(0)
