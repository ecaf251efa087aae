"""Runs in a Python that has no Weighbridge: unpacks the engine from its input, runs it, and removes it again.

It keeps to old syntax and the standard library, so that an old Python gets as far as saying that it is too old.
"""

import contextlib
import io
import os
import select
import signal
import subprocess
import sys
import tempfile
import zipfile
from typing import Any

TOO_OLD = 3
_GRACE_SECONDS = 1.5


def _outlast(worker: "subprocess.Popen[bytes]") -> int:
    """A worker exits when its input closes, unless it is stuck where no thread of its own can run."""
    if not hasattr(select, "poll"):  # Windows.
        return worker.wait()
    line = select.poll()
    line.register(0, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
    while worker.poll() is None and not line.poll(50):
        pass
    with contextlib.suppress(subprocess.TimeoutExpired):
        return worker.wait(_GRACE_SECONDS)
    return 1


def _on_termination(handler: Any) -> None:
    for name in ("SIGTERM", "SIGHUP"):
        with contextlib.suppress(AttributeError):
            signal.signal(getattr(signal, name), handler)


def _exit_once(*_: object) -> None:
    """Exit, and ignore further signals, which would interrupt the removal of the engine's folder."""
    _on_termination(signal.SIG_IGN)
    sys.exit(1)


def main(size_bytes: int, environment: "dict[str, str]") -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.stderr.write(sys.version.split()[0] + "\n")
        return TOO_OLD
    packed = b""
    while len(packed) < size_bytes:  # Unbuffered, since what follows is for the worker.
        piece = os.read(0, size_bytes - len(packed))
        if not piece:
            return 1
        packed += piece
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _on_termination(_exit_once)
    with tempfile.TemporaryDirectory(prefix="weighbridge-") as folder:
        zipfile.ZipFile(io.BytesIO(packed)).extractall(folder)
        search = os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))
        command = (sys.executable, "-P", "-m", "weighbridge.engine.worker")
        worker = subprocess.Popen(command, env=dict(os.environ, PYTHONPATH=search, **environment))
        try:
            status = _outlast(worker)
        finally:
            _on_termination(signal.SIG_IGN)  # The worker may have died of a signal that is about to reach us too.
            worker.kill()
    return status if status >= 0 else 128 - status  # As a shell reports a signal, which ssh would not pass on.
