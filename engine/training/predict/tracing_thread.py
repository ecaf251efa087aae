"""The one thread on which all fake tensors are made and used.

Without a GPU, torch's fake mode installs a stand-in for CUDA's device guard. In CUDA builds of torch 2.11 the whole
process uses that guard, but the thread that first entered the mode owns it. Once that thread ends, the next use of the
guard crashes the process. So this thread never ends.
"""

import queue
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

_T = TypeVar("_T")
_calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()


def run(call: Callable[[], _T]) -> _T:
    """Make the call on the tracing thread, after those already waiting, and return or raise what it does."""
    future: Future[_T] = Future()
    _calls.put((call, future))
    return future.result()


def _answer(call: Callable[[], Any], future: Future[Any]) -> None:
    try:
        future.set_result(call())
    except BaseException as error:
        _release_frames(error)
        future.set_exception(error)


def _release_frames(error: BaseException | None) -> None:
    """Drop the local variables that the tracebacks of an error and its causes keep alive.

    When a checkpointed layer fails, torch 2.6 leaves its saved-tensor hooks on this thread until the frame of
    `checkpoint` is freed. Later traces would run under those hooks, and recompute the layer that failed.
    """
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        for frame, _ in traceback.walk_tb(error.__traceback__):
            _ = frame.f_locals  # Before Python 3.13 this is a copy, which only reading it brings up to date.
        error = error.__context__


def _serve() -> None:
    while True:
        _answer(*_calls.get())


# Not a ThreadPoolExecutor, which would keep the process from exiting until a cancelled trace had finished.
threading.Thread(target=_serve, name="tracing", daemon=True).start()
