"""One worker process, and the threads that serve its three pipes."""

import logging
import queue
import re
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress

from weighbridge.engine.api import protocol
from weighbridge.engine.api.errors import EngineUnavailable, WeighbridgeError, WorkerDied
from weighbridge.engine.api.events import Event

from . import decode
from .exit_reasons import explain_exit
from .spawning import Launch, spawn

_log = logging.getLogger(__name__)
_HARMLESS_OUTPUT = re.compile("profiler_st|External init callback")  # Printed by torch's profiler.
_TERMINATE_SECONDS = 0.15
GREETING_TIMEOUT_SECONDS = 60


class WorkerProcess:
    """A running worker. Its reader thread calls `on_event` for each event, and `on_exit` when it has ended.

    Creating one raises `EngineUnavailable` if the program cannot be started.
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
            remedy = "Install the OpenSSH client." if launch.host else "Choose another engine."
            raise EngineUnavailable(f"{launch.command[0]} cannot be run: {error.strerror}.", remedy=remedy) from error
        self._last_output = ""
        self._fault: WeighbridgeError | None = None
        self._to_send: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.greeted = False
        self.send(launch.bootstrap_payload)
        self._greeting_timer = threading.Timer(GREETING_TIMEOUT_SECONDS, self._stop_unless_greeted)
        self._log_reader = threading.Thread(target=self._read_log)
        threads = {
            "greeting": self._greeting_timer,
            "log": self._log_reader,
            "commands": threading.Thread(target=self._write_commands),
            "events": threading.Thread(target=self._read_events, args=(on_event, on_exit)),
        }
        for role, thread in threads.items():
            thread.name, thread.daemon = f"worker {self.pid} {role}", True
            thread.start()

    @property
    def pid(self) -> int:
        return self._process.pid

    def send(self, line: bytes) -> None:
        self._to_send.put(line)

    def stop(self, grace_seconds: float = 0) -> None:
        """Close the worker's stdin. Terminate the worker if it has not exited after `grace_seconds`, then kill it."""
        self._to_send.put(None)
        for seconds, escalate in ((grace_seconds, self._process.terminate), (_TERMINATE_SECONDS, self._process.kill)):
            try:
                self._process.wait(seconds)
            except subprocess.TimeoutExpired:
                escalate()

    def exit_reason(self) -> WeighbridgeError:
        """Return the error that says why the worker ended."""
        return self._fault or explain_exit(
            self._launch, self._process.returncode, self._last_output, greeted=self.greeted
        )

    def _stop_unless_greeted(self) -> None:
        if not self.greeted:
            message = f"The engine did not answer within {GREETING_TIMEOUT_SECONDS} s. {self._last_output}".strip()
            self._fault = EngineUnavailable(
                message, remedy="Check that logging in to the engine starts no interactive shell and shows no prompt."
            )
            self.stop()

    def _write_commands(self) -> None:
        """Send queued lines, or heartbeats while there are none.

        This runs in a thread, because a slow connection can block it. A broken pipe is ignored here, since
        `_read_events` reports the worker's exit.
        """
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
                    if not line.endswith(b"\n"):  # The worker died while writing this line.
                        break
                    if self.greeted:
                        on_event(self, *decode.decode(line))
                    else:
                        self.greeted = decode.is_greeting(line)
            except EngineUnavailable as error:
                self._fault = error
            except (ValueError, KeyError, TypeError) as error:
                self._fault = WorkerDied(f"The engine was stopped because it sent an invalid message: {error}.")
        self._greeting_timer.cancel()
        if self._fault:
            self.stop()
        self._process.wait()
        self._log_reader.join(0.2)
        on_exit(self)

    def _read_log(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                if (text := line.decode(errors="replace").strip()) and not _HARMLESS_OUTPUT.search(text):
                    self._last_output = text[:300]
                    _log.info("The engine printed: %s", text[:1000])
