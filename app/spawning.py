"""Starts the worker's process. It imports so little that a command can do this first, and load the rest meanwhile."""

import subprocess
import sys
from collections.abc import Sequence

# -P keeps the current folder, which may be a downloaded checkpoint, off the import path.
WORKER_COMMAND = (sys.executable, "-P", "-m", "weighbridge.engine.worker")
_early: list[subprocess.Popen[bytes]] = []


def start_early(*jobs: str) -> None:
    """The worker imports these modules of `engine.jobs` while it waits. If it is never taken, it exits with us."""
    _early.append(spawn((*WORKER_COMMAND, *jobs)))


def spawn(command: Sequence[str]) -> subprocess.Popen[bytes]:
    if _early and command == WORKER_COMMAND:
        return _early.pop()
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
