"""Builds the command that runs a module of the engine as a process, with Python or in a frozen build."""

import subprocess
import sys
from pathlib import Path

RUN_MODULE = "--run-engine-module"
"""The argument that makes a frozen build run a module of the engine, since it has no `python -m`."""
NO_WINDOW: int = getattr(subprocess, "CREATE_NO_WINDOW", 0)
"""The `creationflags` that keep Windows from opening a console for a child process."""


def module_command(module: str) -> tuple[str, ...]:
    """Return the command that runs `weighbridge.engine.<module>`.

    Python's -P keeps the current folder, which may be a downloaded checkpoint, off the import path.
    """
    if not getattr(sys, "frozen", False):
        return sys.executable, "-P", "-m", f"weighbridge.engine.{module}"
    # Run the console program, because on Windows the window's program has no standard streams.
    return str(Path(sys.executable).with_stem("weighbridge")), RUN_MODULE, module
