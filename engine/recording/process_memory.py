"""Reads this process's resident memory and its limit, with the standard library alone."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

if sys.platform == "win32":

    def _counters() -> "ctypes.Array[ctypes.c_size_t]":
        """Return PROCESS_MEMORY_COUNTERS, whose second and third words are the peak and the current working set."""
        counters = (ctypes.c_size_t * 9)()
        ctypes.windll.kernel32.K32GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
        return counters

    def resident_bytes() -> int:
        return int(_counters()[2])

    def highest_resident_bytes() -> int:
        return int(_counters()[1])

    def _limits() -> Iterator[int]:
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its size, then the RAM.
        if ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            yield status[1]

else:
    import resource

    _PAGE_BYTES = resource.getpagesize()

    if sys.platform == "darwin":
        _SYSTEM, _PROC_PIDTASKINFO = ctypes.CDLL(None), 4

        def resident_bytes() -> int:
            task = (ctypes.c_uint64 * 12)()  # proc_taskinfo: the virtual size, then the resident size.
            _SYSTEM.proc_pidinfo(os.getpid(), _PROC_PIDTASKINFO, ctypes.c_uint64(0), task, ctypes.sizeof(task))
            return int(task[1])

    else:

        @cache
        def _statistics_descriptor(_pid: int) -> int:
            """Open the file once in each process, since opening it costs more than reading it."""
            return os.open("/proc/self/statm", os.O_RDONLY)

        def resident_bytes() -> int:
            try:
                return int(os.pread(_statistics_descriptor(os.getpid()), 128, 0).split()[1]) * _PAGE_BYTES
            except OSError:  # There is no /proc.
                return highest_resident_bytes()

    def highest_resident_bytes() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def _limits() -> Iterator[int]:
        yield os.sysconf("SC_PHYS_PAGES") * _PAGE_BYTES
        yield from (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        with suppress(OSError):
            yield from cgroup_limits(Path("/proc/self/cgroup").read_text(), Path("/sys/fs/cgroup"))


class _HeapStatistics(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [
        (name, ctypes.c_size_t)
        for name in ("arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "free", "top")
    ]


@cache
def _heap_statistics() -> Callable[[], _HeapStatistics] | None:
    function = getattr(ctypes.CDLL(None), "mallinfo2", None) if sys.platform == "linux" else None
    if function is not None:
        function.restype = _HeapStatistics
    return function


def allocated_bytes() -> int | None:
    """Return what malloc has handed out and not got back, or None without glibc. It walks the heap, so ask rarely."""
    if (read := _heap_statistics()) is None:
        return None
    statistics = read()
    return int(statistics.uordblks + statistics.hblkhd)


def limit_bytes() -> int | None:
    """Return the least of the RAM, a container's or a job's limit, and the process's own."""
    return min((limit for limit in _limits() if limit > 0), default=None)


def cgroup_limits(membership: str, root: Path) -> Iterator[int]:
    """Yield the memory limits of the cgroups that `membership` (/proc/self/cgroup) lists, and of their ancestors."""
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        top, name = (root / "memory", "memory.limit_in_bytes") if controllers else (root, "memory.max")
        relative = Path(group.lstrip("/"))
        for folder in (relative, *relative.parents):
            with suppress(OSError, ValueError):  # "max" means that there is no limit.
                yield int((top / folder / name).read_text())
