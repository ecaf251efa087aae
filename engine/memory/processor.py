"""Finds the CPU's model name, without importing torch."""

import platform
import re
from contextlib import suppress
from pathlib import Path


def processor_name() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1].strip()
    return platform.processor() or platform.machine()
