"""Runs the blocking parts of a scoring job on a thread, with progress, cancellation and the freeing of memory."""

import gc
from collections.abc import Callable
from typing import TypeVar

from weighbridge.engine.api.errors import OutOfMemory
from weighbridge.engine.api.events import Event, Job, Status, StepsDone
from weighbridge.engine.memory import devices
from weighbridge.engine.runtime.progress import StopFlag, in_thread

_T = TypeVar("_T")


class ScoringThread:
    """The thread that scores `model_count` models on a text of `sequence_count` sequences."""

    def __init__(self, device: str, sequence_count: int, model_count: int) -> None:
        self.latest: Event = Status("Loading the model")
        self._device, self._stop = device, StopFlag()
        self._sequence_count, self._total = sequence_count, sequence_count * model_count
        self._label, self._done = "", 0

    def run(self, work: Callable[[], _T]) -> Job[_T]:
        """Return the result of `work`, yielding its progress meanwhile. Free the models that it has let go of."""

        def work_within_memory() -> _T:
            with devices.suppress_out_of_memory():
                return work()
            remedy = "Use shorter sequences with --tokens, or a 16-bit type with --dtype."
            raise OutOfMemory(f"{devices.choose(self._device).id} ran out of memory while scoring.", remedy=remedy)

        try:
            return (yield from in_thread(work_within_memory, lambda: self.latest, self._stop))
        finally:
            free_memory()

    def report(self, models_done: int, label: str) -> None:
        """Say what is being done now that this many models are finished."""
        self._label, self._done = label, models_done * self._sequence_count
        self.latest = StepsDone(label, self._done, self._total)

    def finish_sequence(self) -> None:
        """Count one more sequence, or raise if the job has been cancelled."""
        self._stop.raise_if_cancelled()
        self._done += 1
        self.latest = StepsDone(self._label, self._done, self._total)


def free_memory() -> None:
    """Give back the memory of models that are no longer used. They have reference cycles."""
    gc.collect()
    devices.release_unused_memory()
