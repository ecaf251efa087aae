"""How to start one of the engine's modules as a process, with a Python or in a frozen build that has none."""

import subprocess
import sys
from pathlib import Path

RUN_MODULE = "--run-engine-module"
NO_WINDOW: int = getattr(subprocess, "CREATE_NO_WINDOW", 0)


def module_command(module: str) -> tuple[str, ...]:
    """-P keeps the current folder, which may be a downloaded checkpoint, off the import path."""
    if not getattr(sys, "frozen", False):
        return sys.executable, "-P", "-m", f"weighbridge.engine.{module}"
    own = Path(sys.executable)  # On Windows, the window's own program has no standard streams.
    return str(own.with_stem("weighbridge")), RUN_MODULE, module
