"""One worker process and its three pipes."""

import logging
import queue
import re
import subprocess
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from weighbridge.engine.api import protocol
from weighbridge.engine.api.errors import EngineUnavailable, WeighbridgeError, WorkerDied
from weighbridge.engine.api.events import Event

from . import decode, exit_reasons
from .spawning import Launch, spawn

_log = logging.getLogger(__name__)
_CHATTER = re.compile("profiler_st|External init callback")  # From torch's profiler, and harmless.
_TERMINATE_SECONDS = 0.15
GREETING_SECONDS = 60


class WorkerProcess:
    """Calls `on_event` for each event and `on_exit` at the end, both from its reader thread.

    Raises `EngineUnavailable` if its program cannot be started.
    """

    def __init__(
        self,
        launch: Launch,
        on_event: Callable[["WorkerProcess", int, Event], None],
        on_exit: Callable[["WorkerProcess"], None],
    ) -> None:
        self._launch = launch
        try:
            self._process = spawn(launch)
        except OSError as error:
            remedy = "Install OpenSSH's client." if launch.host else "Choose another engine."
            raise EngineUnavailable(f"{launch.command[0]} cannot be run: {error.strerror}.", remedy=remedy) from error
        self._last_words: deque[str] = deque(maxlen=1)
        self._fault: WeighbridgeError | None = None
        self._to_send: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.greeted = False
        self.send(launch.delivery)
        self._impatience = threading.Timer(GREETING_SECONDS, self._give_up)
        self._impatience.daemon = True
        self._impatience.start()
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._read_events, args=(on_event, on_exit), daemon=True).start()

    @property
    def pid(self) -> int:
        return self._process.pid

    def send(self, line: bytes) -> None:
        self._to_send.put(line)

    def stop(self, patience_seconds: float = 0) -> None:
        """Ask, then terminate, then kill."""
        self._to_send.put(None)
        for seconds, insist in ((patience_seconds, self._process.terminate), (_TERMINATE_SECONDS, self._process.kill)):
            try:
                self._process.wait(seconds)
            except subprocess.TimeoutExpired:
                insist()

    def cause_of_death(self) -> WeighbridgeError:
        last_words = "".join(self._last_words)
        return self._fault or exit_reasons.cause(
            self._launch, self._process.returncode, last_words, greeted=self.greeted
        )

    def _give_up(self) -> None:
        if not self.greeted:
            message = f"The engine did not answer within {GREETING_SECONDS} s. {''.join(self._last_words)}".strip()
            self._fault = EngineUnavailable(message, remedy="Check that its login starts no shell and asks nothing.")
            self.stop()

    def _write(self) -> None:
        """In a thread, since a slow link may block it. If the worker has died, the reader is about to say so."""
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            while True:
                try:
                    line = self._to_send.get(timeout=protocol.HEARTBEAT_SECONDS)
                except queue.Empty:
                    line = protocol.HEARTBEAT
                if line is None:
                    return
                pipe.write(line)
                pipe.flush()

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
                        on_event(self, *decode.decode(line))
                    else:
                        self.greeted = decode.is_greeting(line)
            except EngineUnavailable as error:
                self._fault = error
            except (ValueError, KeyError, TypeError) as error:
                self._fault = WorkerDied(f"The engine was stopped because it sent something unreadable: {error}.")
        self._impatience.cancel()
        if self._fault:
            self.stop()
        self._process.wait()
        self._log_reader.join(0.2)
        on_exit(self)

    def _read_log(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                if (text := line.decode(errors="replace").strip()) and not _CHATTER.search(text):
                    self._last_words.append(text[:300])
                    _log.info("The engine printed: %s", text[:1000])
