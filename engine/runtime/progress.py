"""Helpers that let long work report progress, and so be cancelled."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import closing
from typing import TypeVar

from weighbridge.engine.api.events import Activity, BytesDone, Event, Job, PartFinished, PartsPlanned, PartStarted
from weighbridge.engine.api.results.checkpoints import PartInfo

_T = TypeVar("_T")
_TICK_SECONDS = 0.05


class PartProgress:
    """Makes the events of one pass over a set of parts, taken in order."""

    def __init__(self, activity: Activity, parts: Sequence[tuple[str, int]]) -> None:
        self.plan = PartsPlanned(activity, tuple(PartInfo(file, size_bytes) for file, size_bytes in parts))
        self._index = -1
        self._earlier_bytes = 0
        self._part_bytes = 0

    def start(self) -> PartStarted:
        self._index += 1
        self._part_bytes = 0
        return PartStarted(self._index, len(self.plan.parts), self.plan.parts[self._index].file)

    def advance(self, size_bytes: int) -> BytesDone:
        return self.reach(self._part_bytes + size_bytes)

    def reach(self, part_bytes: int) -> BytesDone:
        self._part_bytes = part_bytes
        return BytesDone(self._index, part_bytes, self._earlier_bytes + part_bytes)

    def finish(self, *, ok: bool = True) -> Job[None]:
        size_bytes = self.plan.parts[self._index].size_bytes
        yield self.reach(size_bytes)
        self._earlier_bytes += size_bytes
        yield PartFinished(self._index, ok)


class Stop(threading.Event):
    """For `in_thread`. The call heeds it wherever it can."""

    def heed(self) -> None:
        if self.is_set():
            raise CancelledError


def quietly(job: Job[_T], status: Event) -> Job[_T]:
    """Run a step of a longer job, with `status` in place of all its own events."""
    with closing(job):
        try:
            yield status
            while True:
                next(job)
                yield None
        except StopIteration as end:
            result: _T = end.value
            return result


def in_thread(call: Callable[[], _T], tick: Callable[[], Event | None], stop: threading.Event | None = None) -> Job[_T]:
    """Make a blocking call, yielding `tick()` until it returns.

    On cancel the call is left to run out. With `stop`, that is set and the call is awaited instead: one that
    does not heed it in time costs the worker its life, rather than carrying on unseen.
    """
    future: Future[_T] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        while not wait([future], _TICK_SECONDS).done:
            yield tick()
    except GeneratorExit:
        if stop:
            stop.set()
            wait([future])
        raise
    return future.result()
