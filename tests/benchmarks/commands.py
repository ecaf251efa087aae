"""Times and weighs whole commands."""

import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from weighbridge.engine.memory import devices

WEIGHBRIDGE = [Path(sys.executable).with_name("weighbridge")]


def processor():
    return f"{devices.choose('cpu').name}, {psutil.cpu_count()} cores"


def interleaved(calls, rounds):
    """The median seconds of each."""

    def seconds(call):
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return [
        statistics.median(own) for own in zip(*([seconds(call) for call in calls] for _ in range(rounds)), strict=True)
    ]


def peak_bytes(command):
    """The sum of each process's own high-water mark of resident memory, which Linux keeps."""
    peaks = {}
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as root:
        while root.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                for process in (root, *root.children(recursive=True)):
                    peaks[process.pid] = 1024 * int(
                        Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                    )
            time.sleep(0.02)
    assert root.returncode == 0, command
    return sum(peaks.values())
