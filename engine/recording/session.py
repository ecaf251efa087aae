"""Ties the recorder to the life of the process: its start, a fork, a fault of ours, and its exit."""

import atexit
import multiprocessing.util
import os
import sys
import threading
import time
import weakref

from torch.optim import Optimizer

from . import hooks
from .exits import ExitWatcher
from .failures import out_of_memory_cause
from .import_hooks import warn
from .interception import Interceptor
from .recorder import Recorder

POLL_SECONDS = 0.05


class Session:
    def __init__(self) -> None:
        self._interceptor = Interceptor(lambda error: self._current().note_error(error), self._stop_on_fault)
        self._optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._recorder: Recorder | None = None
        self._poller: threading.Thread | None = None
        self._earlier_error_id = 0
        self._exits = ExitWatcher()

    def start(self, folder: str, *, is_reserved: bool) -> None:
        """Record in `folder` from now on. A recording in another folder is ended first."""
        if self._recorder is None:
            hooks.install(self._interceptor, self._current, self._optimizers)
            self._exits.install()
            atexit.register(self._exit)
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(after_in_child=self._restart_in_child)
        elif self._recorder.folder == folder:
            return
        else:
            self._interceptor.safely(self._recorder.finish, None)
        self._recorder = Recorder(folder, is_reserved, self._optimizers, self._on_stream_opened)
        self._earlier_error_id = id(_last_error())
        self._interceptor.is_enabled = True
        self._start_polling()

    def _current(self) -> Recorder:
        assert self._recorder is not None
        return self._recorder

    def _on_stream_opened(self) -> None:
        self._start_polling()
        if multiprocessing.parent_process() is not None:  # Such a child may exit without running `atexit`.
            multiprocessing.util.Finalize(None, self._exit, exitpriority=0)

    def _start_polling(self) -> None:
        if self._poller is None or not self._poller.is_alive():
            self._poller = threading.Thread(target=self._poll_until_stopped, name="weighbridge-recorder", daemon=True)
            self._poller.start()

    def _poll_until_stopped(self) -> None:
        while self._interceptor.is_enabled:
            time.sleep(POLL_SECONDS)
            self._interceptor.safely(self._poll)

    def _poll(self) -> None:
        self._current().poll()
        if (error := self._uncaught_error()) is not None:  # A notebook shows it, and lives on.
            self._current().note_error(error)

    def _uncaught_error(self) -> BaseException | None:
        return None if id(error := _last_error()) == self._earlier_error_id else error

    def _restart_in_child(self) -> None:
        """Let go of the parent's stream. The child gets one of its own only if it trains."""
        parent = self._current()
        parent.close(None)
        self._interceptor.reset()
        self._exits.take()
        self._recorder = Recorder(parent.folder, parent.is_reserved, self._optimizers, self._on_stream_opened)
        self._recorder.is_forked = True

    def _exit(self) -> None:
        error = sys.exception() or (None if hasattr(sys, "ps1") else self._uncaught_error() or self._exits.take())
        self._interceptor.safely(self._finish, error)

    def _finish(self, error: BaseException | None) -> None:
        self._current().finish(error)
        self._interceptor.is_enabled = False

    def _stop_on_fault(self, error: Exception) -> None:
        if out_of_memory_cause(error):  # The script is about to run out too, and that must be recorded.
            return
        self._interceptor.is_enabled = False
        recorder = self._current()
        recorder.close({"type": "end", "time": round(time.time()), "reason": "recorder-fault"})
        if isinstance(error, OSError):
            cause = f"{error.strerror}. Choose a folder that can be written, on a disk with free space"
        else:
            cause = f"{type(error).__name__}: {error}. This is a bug in Weighbridge; please report it"
        warn(f"the recording in {recorder.folder} has stopped: {cause}. The training goes on.")


def _last_error() -> BaseException | None:
    """Return the last exception that reached the top of the script, or of a notebook's cell."""
    error = getattr(sys, "last_value", None)
    return error if isinstance(error, BaseException) else None


session = Session()
