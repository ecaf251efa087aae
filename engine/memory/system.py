"""This machine's RAM, as the engine may use it."""

import ctypes
import gc
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from weighbridge.engine.api.events import DeviceMemory

# The limit, the use, the statistics and the name of the reclaimable cache in them, for cgroups v2 and v1.
_CGROUP_FILES = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat", "total_inactive_file"),
)


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def ram() -> DeviceMemory:
    return DeviceMemory("RAM", "the engine's process", "cpu", resident_bytes(), psutil.virtual_memory().total)


def available_bytes(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """In a container, the host's free memory says nothing: the kernel kills at the cgroup's limit."""
    available = int(psutil.virtual_memory().available)
    for limit, used, statistics, cache in _CGROUP_FILES:
        with suppress(OSError, ValueError):
            counters = dict(line.split() for line in (cgroup / statistics).read_text().splitlines())
            room = int((cgroup / limit).read_text()) - int((cgroup / used).read_text()) + int(counters.get(cache, 0))
            available = min(available, room)
    return available


def release() -> None:
    """Hand freed memory back to the system. glibc keeps blocks under 32 MiB for itself otherwise."""
    gc.collect()
    if sys.platform == "linux":
        with suppress(AttributeError):  # musl has no such call, and no need of it.
            ctypes.CDLL(None).malloc_trim(0)
