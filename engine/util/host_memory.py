"""Reads how much RAM Linux can still give this process, with the standard library alone."""

from contextlib import suppress
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
# For cgroups v2 and v1: the files with the limit, the usage and the statistics, and the key of the reclaimable cache.
_CGROUP_FILES = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat", "total_inactive_file"),
)


def available_bytes() -> int | None:
    """Return the RAM that is left, within both the host's free memory and a container's limit. None except on Linux."""
    with suppress(OSError, KeyError):
        counters = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
        return within_container(1024 * int(counters["MemAvailable:"]))
    return None


def within_container(free_bytes: int, cgroup: Path = CGROUP) -> int:
    """Return the host's `free_bytes`, or the room that a container's limit leaves if that is less."""
    for limit, used, statistics, cache in _CGROUP_FILES:
        with suppress(OSError, ValueError):
            counters = dict(line.split() for line in (cgroup / statistics).read_text().splitlines())
            room = int((cgroup / limit).read_text()) - int((cgroup / used).read_text()) + int(counters.get(cache, 0))
            free_bytes = min(free_bytes, room)
    return free_bytes
