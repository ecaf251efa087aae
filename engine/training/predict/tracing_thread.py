"""The one thread on which all fake tensors are made and used.

Without a GPU, torch's fake mode installs a stand-in for CUDA's device guard. In CUDA builds of torch 2.11 the whole
process uses that guard, but the thread that first entered the mode owns it. Once that thread ends, the next use of the
guard crashes the process. So this thread never ends.
"""

import queue
import threading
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
        future.set_exception(error)


def _serve() -> None:
    while True:
        _answer(*_calls.get())


# Not a ThreadPoolExecutor, which would keep the process from exiting until a cancelled trace had finished.
threading.Thread(target=_serve, name="tracing", daemon=True).start()
