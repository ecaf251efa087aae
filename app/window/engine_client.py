"""The window's connection to the engine: a thread that polls the worker, and Qt signals for its events."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QObject, QThread, QTimer, Signal

from weighbridge.app.client.engine_choice import EngineChoice
from weighbridge.app.client.supervisor import Supervisor
from weighbridge.app.present.command_lines import command_line
from weighbridge.app.storage.log import LOGGER
from weighbridge.engine.api import events
from weighbridge.engine.api.events import BytesDone, Ending, Event, Status, StepsDone
from weighbridge.engine.api.requests import Explain, Request

_BATCH_SECONDS, _DELIVERY_SECONDS = 1 / 30, 0.005
_MAX_RECENT_COMMANDS, _MAX_LOGGED_FINDINGS = 12, 20


class JobHandle(QObject):
    """The signals of one job, and the means to cancel it.

    `received` carries every event, so a new kind of event needs no signal of its own. It is followed by the event's
    named signal, if there is one. Signals carry objects because `Signal(int)` would cut a byte count to 32 bits.
    """

    received = Signal(object)
    status = Signal(object)
    hyperparameters_read = Signal(object)
    shards_planned = Signal(object)
    shard_started = Signal(object)
    bytes_done = Signal(object)
    shard_finished = Signal(object)
    tensors_listed = Signal(object)
    ended = Signal()
    """Emitted first when the job ends, however it ends: before `received`, `done`, `failed` or `cancelled`."""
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
        """Cancel the job and block its signals, so that late events cannot reach the view of the next job."""
        self.blockSignals(True)
        self.cancel()

    def deliver(self, event: Event) -> None:
        """Emit the signals for one of this job's events."""
        if isinstance(event, Ending):
            self.ended.emit()
        self.received.emit(event)
        match event:
            case events.Done(result):
                self.done.emit(result)
            case events.Failed(finding):
                self.failed.emit(finding)
            case events.Cancelled():
                self.cancelled.emit()
            case _ if type(event) in _SIGNALS:
                getattr(self, _SIGNALS[type(event)]).emit(event)


_SIGNALS: dict[type, str] = {
    events.Status: "status",
    events.HyperparametersRead: "hyperparameters_read",
    events.ShardsPlanned: "shards_planned",
    events.ShardStarted: "shard_started",
    events.BytesDone: "bytes_done",
    events.ShardFinished: "shard_finished",
    events.TensorsListed: "tensors_listed",
}


class _EngineThread(QThread):
    """Polls the supervisor, and sends its events to the GUI thread in batches, 30 times a second."""

    batch = Signal(object)

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__()
        self._supervisor = supervisor

    def run(self) -> None:
        self._supervisor.start()
        while not self.isInterruptionRequested():
            batch: list[tuple[int, Event]] = []
            deadline = time.monotonic() + _BATCH_SECONDS
            while (seconds_left := deadline - time.monotonic()) > 0:
                for job, event in self._supervisor.poll(seconds_left):
                    if batch and _supersedes((job, event), batch[-1]):
                        batch.pop()
                    batch.append((job, event))
            if batch:
                self.batch.emit(batch)
        self._supervisor.close()


def _supersedes(new: tuple[int, Event], old: tuple[int, Event]) -> bool:
    """Return whether `new` is a later progress update of the same job and kind, which makes `old` unnecessary."""
    return new[0] == old[0] and type(new[1]) is type(old[1]) and isinstance(new[1], BytesDone | StepsDone | Status)


class EngineClient(QObject):
    """The object through which the window submits jobs. It lives in the GUI thread.

    `last_folder` is where the file picker for a remote host opens next. Events are kept back while `must_wait()`.
    """

    memory_sampled = Signal(object)
    phase_marked = Signal(object)
    peak_measured = Signal(object)
    worker_lost = Signal(object)
    worker_failed = Signal(object)
    """Carries the finding that explains a lost worker, when no job reports that finding as its own failure."""
    switched = Signal()
    host_changed = Signal()
    """Emitted after `switched` if the new engine is on a different machine."""

    def __init__(self, choice: EngineChoice) -> None:
        super().__init__()
        self.choice, self.last_folder = choice, "~"
        self._supervisor = Supervisor(choice.launch())
        self._handles: dict[int, JobHandle] = {}
        self._start_seconds: dict[int, float] = {}
        self.recent_commands: deque[str] = deque(maxlen=_MAX_RECENT_COMMANDS)
        self._thread = _EngineThread(self._supervisor)
        self._thread.batch.connect(self._receive)
        self._undelivered: deque[tuple[int, Event]] = deque()
        self._is_holding = False
        self.must_wait: Callable[[], bool] = lambda: False
        self._delivery_timer = QTimer(self, singleShot=True, interval=1)
        self._delivery_timer.timeout.connect(self._deliver_some)

    @property
    def worker_pid(self) -> int | None:
        return self._supervisor.worker_pid

    def start(self) -> None:
        self._thread.start()

    def hold_events(self) -> None:
        """Keep the engine's events back until `release_events`. Jobs still run."""
        self._is_holding = True

    def release_events(self) -> None:
        self._is_holding = False
        self._delivery_timer.start()

    def switch(self, choice: EngineChoice) -> None:
        """Cancel every job, and run later jobs on this engine."""
        if choice != self.choice:
            previous, self.choice, self.last_folder = self.choice, choice, "~"
            self._supervisor.switch(choice.launch())
            self.switched.emit()
            if choice.host != previous.host:
                self.host_changed.emit()

    def stop(self) -> None:
        """Stop the worker and the thread, and wait for them. No job's signals are emitted after this."""
        self._handles.clear()
        self._undelivered.clear()
        self._thread.requestInterruption()
        self._thread.wait()

    def submit(self, request: Request[Any], *, background: bool = False, is_brief: bool = False) -> JobHandle:
        """Queue a job, and log its command. A `background` job pauses while any other job runs.

        `is_brief` is for a background job that is repeated every few seconds. It goes ahead of the other background
        jobs, and is not logged.
        """
        job = self._supervisor.submit(request, background=background, is_brief=is_brief)
        self._handles[job] = JobHandle(self._supervisor, job)
        if not is_brief and (command := self.command_for(request)):
            self._add_recent_command(command)
            self._start_seconds[job] = time.monotonic()
            LOGGER.info("[%d] %s", job, command)
        return self._handles[job]

    def command_for(self, request: Request[Any]) -> str:
        """Return the command line that runs this request on the current engine, or "" if it has none."""
        if isinstance(request, Explain) and request.text is not None:
            request = Explain("-")  # The command reads pasted text from standard input.
        return command_line(request, str(self.choice)) or ""

    def _add_recent_command(self, command: str) -> None:
        """Add a command, replacing any with the same subcommand and path, such as those from browsing tensors."""
        for earlier in [each for each in self.recent_commands if each.split()[:3] == command.split()[:3]]:
            self.recent_commands.remove(earlier)
        self.recent_commands.append(command)

    def _log_ending(self, job: int, ending: Ending) -> None:
        if started := self._start_seconds.pop(job, None):
            LOGGER.info("[%d] %s after %.1f s", job, type(ending).__name__, time.monotonic() - started)
            failure = [ending.finding] if isinstance(ending, events.Failed) else []
            for finding in getattr(getattr(ending, "result", None), "findings", failure)[:_MAX_LOGGED_FINDINGS]:
                LOGGER.info("[%d] %s %s: %s", job, finding.severity, finding.code, finding.message)

    def _receive(self, batch: list[tuple[int, Event]]) -> None:
        self._undelivered += batch
        if not self._delivery_timer.isActive():
            self._delivery_timer.start()

    def _deliver_some(self) -> None:
        """Deliver events for a few milliseconds, and let the window handle input and paint before the rest."""
        deadline = time.monotonic() + _DELIVERY_SECONDS
        while self._undelivered and not self._is_holding:
            if not (must_wait := self.must_wait()):
                self._deliver(*self._undelivered.popleft())
            if must_wait or time.monotonic() >= deadline:
                self._delivery_timer.start()
                return

    def _deliver(self, job: int, event: Event) -> None:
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
                    self.worker_failed.emit(event.finding)
            case events.Done() | events.Failed() | events.Cancelled() if job in self._handles:
                self._log_ending(job, event)
                self._handles.pop(job).deliver(event)
            case _ if job in self._handles:
                self._handles[job].deliver(event)
