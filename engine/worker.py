"""The worker process: runs one job at a time, and samples memory continuously.

It starts with the standard library alone, and each job imports what it needs. Its arguments name modules of
`engine.jobs` to import in advance.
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
from .memory.monitor import MemoryMonitor

_SAMPLE_INTERVAL_SECONDS = 0.1
_CLEANUP_SECONDS = 1.0
_GC_THRESHOLD = 50_000  # At Python's default of 700, collections take a quarter of torch's import time.


class Worker:
    """Reads commands from one pipe, advances the current job, and writes its events to the other pipe."""

    def __init__(self, commands: BinaryIO, events: BinaryIO) -> None:
        self._commands = commands
        self._events = events
        self._write_lock = threading.Lock()
        self._inbox: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._workspace = Workspace()
        self._unfinished: dict[int, Job[None]] = {}
        self._current = protocol.NO_JOB
        self._ended: set[int] = set()
        self._last_received = time.monotonic()

    def serve(self) -> None:
        """Run until the front end closes the command pipe or dies."""
        self._write(protocol.greeting_line())
        threading.Thread(target=self._read_commands, daemon=True).start()
        threading.Thread(target=self._sample_memory, daemon=True).start()
        if timeout := os.environ.get(protocol.SILENCE_TIMEOUT_VARIABLE):
            threading.Thread(target=self._exit_after_silence, args=(float(timeout),), daemon=True).start()
        while True:
            if self._current in self._unfinished and self._inbox.empty():
                if event := next(self._unfinished[self._current]):
                    self._emit(self._current, event)
            elif command := self._inbox.get():
                self._handle_command(command)
            else:
                break
        for job in self._unfinished.values():
            job.close()

    def _handle_command(self, command: dict[str, Any]) -> None:
        if "cancel" in command:
            if command["cancel"] in self._unfinished:
                self._emit(command["cancel"], Cancelled())
        # A job can end just as the front end asks to resume it, and must not then start again.
        elif command["run"] not in self._ended:
            self._current = command["run"]
            if self._current not in self._unfinished:
                self._unfinished[self._current] = jobs.run(protocol.decode_request(command), self._workspace)

    def _emit(self, job: int, event: Event) -> None:
        if isinstance(event, Ending):
            self._unfinished.pop(job).close()
            self._ended.add(job)
        self._write(protocol.event_line(job, event))

    def _write(self, line: bytes) -> None:
        with self._write_lock, suppress(OSError):  # If the front end is gone, `_read_commands` will notice.
            self._events.write(line)
            self._events.flush()

    def _read_commands(self) -> NoReturn:
        for line in self._commands:
            self._last_received = time.monotonic()
            if command := json.loads(line):
                self._inbox.put(command)
        self._inbox.put(None)
        time.sleep(_CLEANUP_SECONDS)
        os._exit(0)  # A job that is stuck in a long call must not outlive its front end.

    def _exit_after_silence(self, timeout_seconds: float) -> NoReturn:
        """Exit once no command or heartbeat has arrived for `timeout_seconds`."""
        while (remaining := self._last_received + timeout_seconds - time.monotonic()) > 0:
            time.sleep(remaining)
        os._exit(0)

    def _sample_memory(self) -> NoReturn:
        monitor = MemoryMonitor()
        while True:
            self._write(protocol.event_line(protocol.NO_JOB, monitor.sample()))
            time.sleep(_SAMPLE_INTERVAL_SECONDS - time.monotonic() % _SAMPLE_INTERVAL_SECONDS)


def _claim_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Return private copies of stdin and stdout, so that no library's print or prompt can disturb the protocol."""
    commands, events = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return commands, events


def main() -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The front end handles Ctrl+C, by cancelling the job.
    with suppress(OSError):  # When memory runs out, Linux should kill the worker, not the window or a training run.
        Path("/proc/self/oom_score_adj").write_text("800")
    if sys.platform != "win32":
        with suppress(OSError):
            os.nice(5)  # Keeps the window responsive while a job uses every core.
    # Otherwise torch 2.6 starts a pool of compiler processes, one for each core, when bitsandbytes is imported.
    os.environ.setdefault("TORCH_WARM_POOL", "0")
    pipes = _claim_pipes()
    gc.disable()
    for name in sys.argv[1:]:
        with suppress(ImportError):  # The job will report the missing package.
            importlib.import_module(f"{jobs.__name__}.{name}")
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    gc.enable()
    Worker(*pipes).serve()
    sys.stderr.flush()
    os._exit(0)  # Skip the interpreter's shutdown, which is slow once torch is imported.


if __name__ == "__main__":
    main()
