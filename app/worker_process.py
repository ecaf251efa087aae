"""One worker process and its three pipes."""

import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..engine.errors import WorkerDied
from ..engine.events import Event
from . import wire
from .spawning import spawn

_TERMINATE_SECONDS = 0.15


class WorkerProcess:
    """Calls `on_event` for each event and `on_exit` at the end, both from its reader thread."""

    def __init__(
        self,
        command: Sequence[str],
        on_event: Callable[["WorkerProcess", int, Event], None],
        on_exit: Callable[["WorkerProcess"], None],
    ) -> None:
        self._process = spawn(command)
        self._last_words: deque[str] = deque(maxlen=1)
        self._bad_line: str | None = None
        self.greeted = False
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()
        threading.Thread(target=self._read_events, args=(on_event, on_exit), daemon=True).start()

    @property
    def pid(self) -> int:
        return self._process.pid

    def send(self, line: bytes) -> None:
        assert self._process.stdin
        with suppress(OSError):  # If it has died, the reader is about to say so.
            self._process.stdin.write(line)
            self._process.stdin.flush()

    def stop(self, patience_seconds: float = 0) -> None:
        """Ask, then terminate, then kill."""
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        for seconds, insist in ((patience_seconds, self._process.terminate), (_TERMINATE_SECONDS, self._process.kill)):
            try:
                self._process.wait(seconds)
            except subprocess.TimeoutExpired:
                insist()

    def cause_of_death(self) -> WorkerDied:
        code = self._process.returncode
        if self._bad_line:
            return WorkerDied(f"The engine was stopped because {self._bad_line}.")
        if code < 0 and -code == getattr(signal, "SIGKILL", None):
            return WorkerDied(
                WorkerDied.KILLED,
                remedy="Free some memory or try a smaller size. The next job gets a fresh engine.",
            )
        how = f"was stopped by a signal ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        last_words = f" Its last words: {self._last_words[0]}" if self._last_words else ""
        return WorkerDied(f"The engine {how}.{last_words}")

    def _read_events(
        self, on_event: Callable[["WorkerProcess", int, Event], None], on_exit: Callable[["WorkerProcess"], None]
    ) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            try:
                for line in lines:
                    if not line.endswith(b"\n"):  # It died in mid-sentence.
                        break
                    if self.greeted:
                        on_event(self, *wire.decode(line))
                    else:
                        wire.check_greeting(line)
                        self.greeted = True
            except (ValueError, KeyError, TypeError) as error:
                self._bad_line = f"it sent something unreadable: {error}"
                self._process.kill()
        self._process.wait()
        self._log_reader.join(0.2)
        on_exit(self)

    def _read_log(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                if (text := line.decode(errors="replace").strip()) and "profiler_st" not in text:  # torch's chatter
                    self._last_words.append(text[:300])
