"""Lets long work report its progress, which is also where it can be paused or cancelled."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import closing
from typing import TypeVar

from weighbridge.engine.api.events import Activity, BytesDone, Event, Job, ShardFinished, ShardsPlanned, ShardStarted
from weighbridge.engine.api.results.checkpoints import ShardInfo

_T = TypeVar("_T")
_TICK_SECONDS = 0.05


class ShardProgress:
    """Creates the progress events for a job that works through shards in order. `shards` has (file, size) pairs."""

    def __init__(self, activity: Activity, shards: Sequence[tuple[str, int]]) -> None:
        self.plan = ShardsPlanned(activity, tuple(ShardInfo(file, size_bytes) for file, size_bytes in shards))
        self._index = -1
        self._finished_shards_bytes = 0
        self._current_shard_bytes = 0

    def start(self) -> ShardStarted:
        """Move on to the next shard."""
        self._index += 1
        self._current_shard_bytes = 0
        return ShardStarted(self._index, len(self.plan.shards), self.plan.shards[self._index].file)

    def advance(self, size_bytes: int) -> BytesDone:
        """Record that `size_bytes` more of the current shard are done."""
        return self.advance_to(self._current_shard_bytes + size_bytes)

    def advance_to(self, shard_bytes: int) -> BytesDone:
        """Record that the current shard is done up to `shard_bytes`."""
        self._current_shard_bytes = shard_bytes
        return BytesDone(self._index, shard_bytes, self._finished_shards_bytes + shard_bytes)

    def finish(self, *, ok: bool = True) -> Job[None]:
        """Yield the events that end the current shard."""
        size_bytes = self.plan.shards[self._index].size_bytes
        yield self.advance_to(size_bytes)
        self._finished_shards_bytes += size_bytes
        yield ShardFinished(self._index, ok)


class StopFlag(threading.Event):
    """A flag with which `in_thread` asks a blocking call to stop. The call should check it as often as it can."""

    def raise_if_cancelled(self) -> None:
        """Raise `CancelledError` if the flag is set."""
        if self.is_set():
            raise CancelledError


def with_single_status(job: Job[_T], status: Event) -> Job[_T]:
    """Run a piece of a longer job and return its result, reporting `status` in place of the piece's own events."""
    with closing(job):
        try:
            yield status
            while True:
                next(job)
                yield None
        except StopIteration as end:
            result: _T = end.value
            return result


def run_to_end(job: Job[_T]) -> _T:
    """Run a brief job from code that cannot yield, and return its result."""
    try:
        while True:
            next(job)
    except StopIteration as end:
        result: _T = end.value
        return result


def in_thread(call: Callable[[], _T], tick: Callable[[], Event | None], stop: threading.Event | None = None) -> Job[_T]:
    """Run a blocking call in a thread and return its result, yielding `tick()` at intervals until then.

    If the job is cancelled and there is no `stop`, the thread is left to finish by itself. Otherwise `stop` is set and
    the thread is awaited. A call that ignores `stop` for too long gets the worker killed, so that it cannot keep
    running in the background.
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
