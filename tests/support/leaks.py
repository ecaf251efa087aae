"""Fails a test that leaves a thread or a child process running."""

import threading
import time
from contextlib import contextmanager, suppress

import psutil

SHARED_WORKERS = []
"""Functions that each return the process id of a worker that tests share on purpose, or None."""
_PERMANENT_THREADS = ("tracing",)
_PERMANENT_PROCESSES = ("multiprocessing.resource_tracker",)


def _threads(shared):
    """A worker's threads are named after it. Threads that libraries start for themselves have classes of their own."""
    permanent = (*_PERMANENT_THREADS, *(f"worker {pid} " for pid in shared))
    plain = (each for each in threading.enumerate() if type(each) in (threading.Thread, threading.Timer))
    return {each: f"the thread {each.name}" for each in plain if not each.name.startswith(permanent)}


def _processes(shared):
    found = {}
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):  # A zombie has ended, and raises this too.
            command = " ".join(child.cmdline())
            if command and child.pid not in shared and not any(name in command for name in _PERMANENT_PROCESSES):
                found[child] = f"the process {command[:200]}"
    return found


def _running():
    shared = {find() for find in SHARED_WORKERS}
    return _threads(shared) | _processes(shared)


@contextmanager
def forbidden(patience_seconds=10):
    """Fail unless the threads and processes that the block starts end with it, or soon after."""
    before = _running()
    yield
    deadline = time.monotonic() + patience_seconds
    while leaked := [name for each, name in _running().items() if each not in before]:
        assert time.monotonic() < deadline, f"The test left running: {'; '.join(leaked)}"
        time.sleep(0.01)
