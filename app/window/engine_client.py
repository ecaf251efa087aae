"""The engine thread, and the Qt signals that its events become."""

import time
from collections import deque
from typing import Any

from PySide6.QtCore import QObject, QThread, Signal

from weighbridge.app.client.engine_choice import EngineChoice
from weighbridge.app.client.supervisor import Supervisor
from weighbridge.app.present.command_lines import command_line
from weighbridge.app.storage.log import LOGGER
from weighbridge.engine.api import events
from weighbridge.engine.api.events import BytesDone, Ending, Event, Status, StepsDone
from weighbridge.engine.api.requests import Request

_BATCH_SECONDS = 1 / 30
_MOST_COMMANDS, _MOST_FINDINGS = 12, 20


class JobHandle(QObject):
    """One job's signals. Each carries its event whole, because `Signal(int)` would cut a byte count to 32 bits."""

    status = Signal(object)
    hyperparameters_read = Signal(object)
    parts_planned = Signal(object)
    part_started = Signal(object)
    bytes_done = Signal(object)
    part_finished = Signal(object)
    tensors_listed = Signal(object)
    values_scanned = Signal(object)
    tensors_compared = Signal(object)
    sweep_planned = Signal(object)
    point_measured = Signal(object)
    planned = Signal(object)
    length_traced = Signal(object)
    step_begun = Signal(object)
    counted = Signal(object)
    ended = Signal()
    """Comes just before one of the next three, whichever it is."""
    done = Signal(object)
    failed = Signal(object)
    cancelled = Signal()

    def __init__(self, supervisor: Supervisor, job: int) -> None:
        super().__init__()
        self._supervisor = supervisor
        self._job = job

    def cancel(self) -> None:
        self._supervisor.cancel(self._job)

    def abandon(self) -> None:
        """Cancel and fall silent, so that nothing late lands in the view of the job that replaces this one."""
        self.blockSignals(True)
        self.cancel()

    def deliver(self, event: Event) -> None:
        if isinstance(event, Ending):
            self.ended.emit()
        match event:
            case events.Done(result):
                self.done.emit(result)
            case events.Failed(finding):
                self.failed.emit(finding)
            case events.Cancelled():
                self.cancelled.emit()
            case _:
                getattr(self, _SIGNALS[type(event)]).emit(event)


_SIGNALS: dict[type, str] = {
    events.Status: "status",
    events.HyperparametersRead: "hyperparameters_read",
    events.ShardsPlanned: "parts_planned",
    events.ShardStarted: "part_started",
    events.BytesDone: "bytes_done",
    events.ShardFinished: "part_finished",
    events.TensorsListed: "tensors_listed",
    events.ValuesScanned: "values_scanned",
    events.TensorsCompared: "tensors_compared",
    events.SweepPlanned: "sweep_planned",
    events.PointMeasured: "point_measured",
    events.PlanReady: "planned",
    events.LengthTraced: "length_traced",
    events.StepStarted: "step_begun",
    events.StepsDone: "counted",
}


class _EngineThread(QThread):
    batch = Signal(object)

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__()
        self._supervisor = supervisor

    def run(self) -> None:
        self._supervisor.start()
        while not self.isInterruptionRequested():
            batch: list[tuple[int, Event]] = []
            due = time.monotonic() + _BATCH_SECONDS
            while (left := due - time.monotonic()) > 0:
                for job, event in self._supervisor.poll(left):
                    if batch and _supersedes((job, event), batch[-1]):
                        batch.pop()
                    batch.append((job, event))
            if batch:
                self.batch.emit(batch)
        self._supervisor.close()


def _supersedes(new: tuple[int, Event], old: tuple[int, Event]) -> bool:
    return new[0] == old[0] and type(new[1]) is type(old[1]) and isinstance(new[1], BytesDone | StepsDone | Status)


class Engine(QObject):
    """What the panels talk to. It lives in the GUI thread."""

    memory_sampled = Signal(object)
    phase_marked = Signal(object)
    peak_measured = Signal(object)
    worker_lost = Signal(object)
    trouble = Signal(object)
    """The finding of a lost worker, if it has one."""
    switched = Signal()

    def __init__(self, choice: EngineChoice) -> None:
        super().__init__()
        self.choice, self.last_folder = choice, "~"
        self._supervisor = Supervisor(choice.launch())
        self._handles: dict[int, JobHandle] = {}
        self._logged: dict[int, float] = {}
        self.history: deque[str] = deque(maxlen=_MOST_COMMANDS)
        self._thread = _EngineThread(self._supervisor)
        self._thread.batch.connect(self._deliver)

    @property
    def worker_pid(self) -> int | None:
        return self._supervisor.worker_pid

    def start(self) -> None:
        self._thread.start()

    def switch(self, choice: EngineChoice) -> None:
        if choice != self.choice:
            self.choice, self.last_folder = choice, "~"
            self._supervisor.switch(choice.launch())
            self.switched.emit()

    def stop(self) -> None:
        self._handles.clear()
        self._thread.requestInterruption()
        self._thread.wait()

    def submit(self, request: Request[Any], *, background: bool = False) -> JobHandle:
        job = self._supervisor.submit(request, background=background)
        self._handles[job] = JobHandle(self._supervisor, job)
        if command := self.command_for(request):
            self._remember(command)
            self._logged[job] = time.monotonic()
            LOGGER.info("[%d] %s", job, command)
        return self._handles[job]

    def command_for(self, request: Request[Any]) -> str:
        return command_line(request, str(self.choice)) or ""

    def _remember(self, command: str) -> None:
        """Of each command on one path, as from browsing tensors or adjusting a plan, only the last is kept."""
        for earlier in [each for each in self.history if each.split()[:3] == command.split()[:3]]:
            self.history.remove(earlier)
        self.history.append(command)

    def _log_ending(self, job: int, ending: Ending) -> None:
        if started := self._logged.pop(job, None):
            LOGGER.info("[%d] %s after %.1f s", job, type(ending).__name__, time.monotonic() - started)
            failure = [ending.finding] if isinstance(ending, events.Failed) else []
            for finding in getattr(getattr(ending, "result", None), "findings", failure)[:_MOST_FINDINGS]:
                LOGGER.info("[%d] %s %s: %s", job, finding.severity, finding.code, finding.message)

    def _deliver(self, batch: list[tuple[int, Event]]) -> None:
        for job, event in batch:
            match event:
                case events.MemorySample():
                    self.memory_sampled.emit(event)
                case events.Phase():
                    self.phase_marked.emit(event)
                case events.Peak():
                    self.peak_measured.emit(event)
                case events.WorkerLost():
                    self.worker_lost.emit(event)
                    if event.finding:
                        LOGGER.info("%s: %s", event.finding.code, event.finding.message)
                        self.trouble.emit(event.finding)
                case events.Done() | events.Failed() | events.Cancelled() if job in self._handles:
                    self._log_ending(job, event)
                    self._handles.pop(job).deliver(event)
                case _ if job in self._handles:
                    self._handles[job].deliver(event)
