"""Starts the worker in a Python that does not have Weighbridge installed.

The front end sends this file's source on stdin, followed by a zip of the engine. This file uses only old syntax and the
standard library, so that an old Python gets far enough to report its version.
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

PYTHON_TOO_OLD_STATUS = 3
_EXIT_GRACE_SECONDS = 1.5


def _wait_for_worker(worker: "subprocess.Popen[bytes]") -> int:
    """Wait for the worker to exit, and return its status.

    A worker normally exits when stdin closes. If it is stuck and does not, return 1 after a grace period, so that the
    caller kills it.
    """
    if not hasattr(select, "poll"):  # Windows.
        return worker.wait()
    stdin_poller = select.poll()
    stdin_poller.register(0, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
    while worker.poll() is None and not stdin_poller.poll(50):
        pass
    with contextlib.suppress(subprocess.TimeoutExpired):
        return worker.wait(_EXIT_GRACE_SECONDS)
    return 1


def _set_termination_handler(handler: Any) -> None:
    for name in ("SIGTERM", "SIGHUP"):
        with contextlib.suppress(AttributeError):
            signal.signal(getattr(signal, name), handler)


def _exit_once(*_: object) -> None:
    """Handle a termination signal by exiting with status 1.

    Later signals are ignored, so that they cannot interrupt the removal of the engine's temporary folder.
    """
    _set_termination_handler(signal.SIG_IGN)
    sys.exit(1)


def main(size_bytes: int, environment: "dict[str, str]") -> int:
    """Unpack the `size_bytes` of zip on stdin into a temporary folder, run the worker, and return its exit status."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.stderr.write(sys.version.split()[0] + "\n")
        return PYTHON_TOO_OLD_STATUS
    archive = b""
    while len(archive) < size_bytes:  # Read without a buffer, because the bytes after the archive are the worker's.
        piece = os.read(0, size_bytes - len(archive))
        if not piece:
            return 1
        archive += piece
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _set_termination_handler(_exit_once)
    with tempfile.TemporaryDirectory(prefix="weighbridge-") as folder:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
        python_path = os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))
        command = (sys.executable, "-P", "-m", "weighbridge.engine.worker")
        worker = subprocess.Popen(command, env=dict(os.environ, PYTHONPATH=python_path, **environment))
        try:
            status = _wait_for_worker(worker)
        finally:
            # The worker may have died of a signal that is about to reach this process too.
            _set_termination_handler(signal.SIG_IGN)
            worker.kill()
    return status if status >= 0 else 128 - status  # Encode a signal as a shell does; ssh would not pass it on.
