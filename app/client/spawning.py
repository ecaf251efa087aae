"""Starts the worker's process. It imports so little that a command can do this first, and load the rest meanwhile."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from weighbridge.engine.runtime.processes import NO_WINDOW, module_command

WORKER_COMMAND = module_command("worker")
_early: list[subprocess.Popen[bytes]] = []


class Launch(NamedTuple):
    """`delivery` is sent first, to a `python` that has no engine of its own."""

    command: Sequence[str]
    delivery: bytes = b""
    python: str | None = None
    host: str | None = None
    port: int | None = None


def start_early(*jobs: str) -> None:
    """The worker imports these modules of `engine.jobs` while it waits. If it is never taken, it exits with us."""
    _early.append(spawn(Launch((*WORKER_COMMAND, *jobs))))


def spawn(launch: Launch) -> subprocess.Popen[bytes]:
    if _early and launch.command == WORKER_COMMAND:
        return _early.pop()
    pipe, environment = subprocess.PIPE, _for_another_program() if launch.python else None
    apart = launch.host is not None  # Ctrl+C is for the front end, and ssh would take it as its own.
    return subprocess.Popen(
        launch.command,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=environment,
        creationflags=NO_WINDOW,
        start_new_session=apart,
    )


def _for_another_program() -> dict[str, str]:
    """Without what points at this Python, or at the libraries of a frozen build."""
    environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONHOME", "PYTHONPATH")}
    if getattr(sys, "frozen", False):
        environment.pop("LD_LIBRARY_PATH", None)
        if original := environment.get("LD_LIBRARY_PATH_ORIG"):
            environment["LD_LIBRARY_PATH"] = original
    return environment
