"""Starts the worker process. This module imports little, so that a command can call it before its own imports."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from weighbridge.engine.runtime.processes import NO_WINDOW, module_command

WORKER_COMMAND = module_command("worker")
_started_early: list[subprocess.Popen[bytes]] = []


class Launch(NamedTuple):
    """The command that starts a worker, and where that worker runs.

    For an engine in another Python, `bootstrap_payload` has the engine's source and is written to stdin first.
    """

    command: Sequence[str]
    bootstrap_payload: bytes = b""
    python: str | None = None
    host: str | None = None
    port: int | None = None


def start_early(*job_modules: str) -> None:
    """Start a built-in worker for the next `spawn` to use, and have it import these modules of `engine.jobs`.

    If it is never used, it exits with this process.
    """
    _started_early.append(spawn(Launch((*WORKER_COMMAND, *job_modules))))


def spawn(launch: Launch) -> subprocess.Popen[bytes]:
    """Start a worker with pipes for its three streams, or return the one that was started early."""
    if _started_early and launch.command == WORKER_COMMAND:
        return _started_early.pop()
    pipe, environment = subprocess.PIPE, _environment_for_another_python() if launch.python else None
    own_session = launch.host is not None  # Ctrl+C would otherwise end ssh before the job can be cancelled.
    return subprocess.Popen(
        launch.command,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=environment,
        creationflags=NO_WINDOW,
        start_new_session=own_session,
    )


def _environment_for_another_python() -> dict[str, str]:
    """Return the environment without the variables that point at this Python or at a frozen build's libraries."""
    environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONHOME", "PYTHONPATH")}
    if getattr(sys, "frozen", False):
        environment.pop("LD_LIBRARY_PATH", None)
        if original := environment.get("LD_LIBRARY_PATH_ORIG"):
            environment["LD_LIBRARY_PATH"] = original
    return environment
