"""The worker process: steps one job at a time, and samples memory all the while.

It starts on the standard library alone; each job imports what it needs.
"""

import gc
import importlib
import json
import os
import queue
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from . import jobs
from .api import protocol
from .api.events import Cancelled, Ending, Event, Job
from .jobs.workspace import Workspace
from .memory.monitor import Monitor

SAMPLE_SECONDS = 0.1
_CLEANUP_SECONDS = 1.0
_OBJECTS_PER_COLLECTION = 50_000  # At Python's 700, collecting is a quarter of what importing torch costs.


class Worker:
    def __init__(self, commands: BinaryIO, events: BinaryIO) -> None:
        self._commands = commands
        self._events = events
        self._write_lock = threading.Lock()
        self._inbox: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._workspace = Workspace()
        self._live: dict[int, Job[None]] = {}
        self._current = protocol.NO_JOB
        self._ended: set[int] = set()
        self._last_heard = time.monotonic()

    def serve(self) -> None:
        """Run until the front end closes the pipe, by choice or by dying."""
        self._write(protocol.greeting_line())
        threading.Thread(target=self._read_commands, daemon=True).start()
        threading.Thread(target=self._sample_memory, daemon=True).start()
        if patience := os.environ.get(protocol.PATIENCE_VARIABLE):
            threading.Thread(target=self._exit_when_forgotten, args=(float(patience),), daemon=True).start()
        while True:
            if self._current in self._live and self._inbox.empty():
                if event := next(self._live[self._current]):
                    self._emit(self._current, event)
            elif command := self._inbox.get():
                self._obey(command)
            else:
                break
        for job in self._live.values():
            job.close()

    def _obey(self, command: dict[str, Any]) -> None:
        if "cancel" in command:
            if command["cancel"] in self._live:
                self._emit(command["cancel"], Cancelled())
        # A job can end here just as the front end asks to resume it.
        elif command["run"] not in self._ended:
            self._current = command["run"]
            if self._current not in self._live:
                self._live[self._current] = jobs.run(protocol.decode_request(command), self._workspace)

    def _emit(self, job: int, event: Event) -> None:
        if isinstance(event, Ending):
            self._live.pop(job).close()
            self._ended.add(job)
        self._write(protocol.event_line(job, event))

    def _write(self, line: bytes) -> None:
        with self._write_lock, suppress(OSError):  # The command pipe's end tells us that nobody listens.
            self._events.write(line)
            self._events.flush()

    def _read_commands(self) -> NoReturn:
        for line in self._commands:
            self._last_heard = time.monotonic()
            if command := json.loads(line):
                self._inbox.put(command)
        self._inbox.put(None)
        time.sleep(_CLEANUP_SECONDS)
        os._exit(0)  # A job that is stuck in a long call must not outlive its front end.

    def _exit_when_forgotten(self, patience_seconds: float) -> NoReturn:
        while (left := self._last_heard + patience_seconds - time.monotonic()) > 0:
            time.sleep(left)
        os._exit(0)

    def _sample_memory(self) -> NoReturn:
        monitor = Monitor()
        while True:
            self._write(protocol.event_line(protocol.NO_JOB, monitor.sample()))
            time.sleep(SAMPLE_SECONDS - time.monotonic() % SAMPLE_SECONDS)


def _claim_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Take stdin and stdout for the protocol, so that no library's print or prompt can reach them."""
    commands, events = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return commands, events


def main() -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the front end, which cancels in good order.
    with suppress(OSError):  # When memory runs out, Linux should pick us, not the window or the user's training.
        Path("/proc/self/oom_score_adj").write_text("800")
    if sys.platform != "win32":
        with suppress(OSError):
            os.nice(5)  # With every core busy, the window still gets its turn at once.
    pipes = _claim_pipes()
    gc.disable()
    for name in sys.argv[1:]:
        with suppress(ImportError):  # The job will say what is missing.
            importlib.import_module(f"{jobs.__name__}.{name}")
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    gc.enable()
    Worker(*pipes).serve()
    sys.stderr.flush()
    os._exit(0)  # Tearing down torch takes a while and saves nothing.


if __name__ == "__main__":
    main()
