"""Tells whether a recorded process is still running, has ended by itself, or was killed."""

import os
import socket
import time

from weighbridge.engine.recording.format import Header

from .history import History
from .stream import Status

_CLOCK_SLACK_SECONDS = 60
_PATIENCE_SECONDS = 600
_PATIENCE_OUTSIDE_STEPS_SECONDS = 3600
_PATIENCE_STEPS = 10
_STATUS_BY_REASON: dict[str, Status] = {"finished": "finished", "failed": "failed", "interrupted": "interrupted"}


def is_alive(header: Header) -> bool | None:
    """Return whether the process that wrote a header still runs, or None if this host cannot tell.

    Ask before reading the stream. Otherwise a process that ends in between would seem to have been killed.
    """
    if header["host"] != socket.gethostname() or header["pid"] <= 0:
        return None
    try:
        import psutil  # An engine in the user's own Python may lack it.
    except ImportError:
        return _is_pid_in_use(header["pid"])
    try:
        process = psutil.Process(header["pid"])
        is_reused_pid = process.create_time() > header["time"] + _CLOCK_SLACK_SECONDS
        return not is_reused_pid and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.NoSuchProcess, ValueError, OverflowError):
        return False
    except psutil.AccessDenied:
        return None


def _is_pid_in_use(pid: int) -> bool | None:
    if os.name != "posix":  # On Windows, signal 0 is Ctrl+C.
        return None
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        return None
    return True


def status_of(history: History, alive: bool | None) -> Status:
    """Return a process's status. One that cannot be seen from here counts as killed after a long silence."""
    if history.end:
        return _STATUS_BY_REASON.get(history.end["reason"], "unknown")
    if alive is None:
        is_in_a_step = history.phase and history.phase["phase"] in ("forward", "backward", "optimizer")
        patience = _PATIENCE_SECONDS if is_in_a_step else _PATIENCE_OUTSIDE_STEPS_SECONDS
        alive = time.time() - history.last_time < max(patience, _PATIENCE_STEPS * history.longest_seconds)
    return "running" if alive else "killed"
