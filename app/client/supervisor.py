"""Queues jobs, runs them in the worker, and outlives it. Both front ends use this; it knows nothing of Qt."""

import itertools
import queue
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from weighbridge.engine.api import protocol
from weighbridge.engine.api.errors import CannotOpen, WeighbridgeError, WorkerDied
from weighbridge.engine.api.events import Cancelled, Ending, Event, Failed, PartStarted, Status, WorkerLost
from weighbridge.engine.api.protocol import NO_JOB
from weighbridge.engine.api.requests import Request

from . import inputs
from .spawning import WORKER_COMMAND, Launch
from .worker_process import WorkerProcess

CANCEL_GRACE_SECONDS = 0.6
"""How long a job has to stop by itself. With terminate and kill after it, Cancel takes under a second."""
_STEADY_SECONDS = 2.0


@dataclass(slots=True)
class _Queued:
    request: Request[Any]
    background: bool
    doing: str = ""


class Supervisor:
    """Jobs run in order of arrival, but a background job is paused for as long as any other is waiting.

    `submit` and `cancel` may be called from any thread. All the work happens in the one that calls `poll`.
    """

    def __init__(self, launch: Launch | None = None) -> None:
        self._launch = launch or Launch(WORKER_COMMAND)
        self._ids = itertools.count(NO_JOB + 1)
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._outbox: list[tuple[int, Event]] = []
        self._jobs: dict[int, _Queued] = {}
        self._running = NO_JOB
        self._deadline: float | None = None
        self._worker: WorkerProcess | None = None
        self._worker_started = 0.0

    @property
    def worker_pid(self) -> int | None:
        return worker.pid if (worker := self._worker) else None

    def submit(self, request: Request[Any], *, background: bool = False) -> int:
        inputs.remember_request(request)
        job = next(self._ids)
        self._inbox.put(partial(self._queue, job, _Queued(request, background)))
        return job

    def cancel(self, job: int) -> None:
        self._inbox.put(partial(self._cancel, job))

    def switch(self, launch: Launch) -> None:
        """Cancel every job, and run those that come later in this engine."""
        self._inbox.put(partial(self._switch, launch))

    def poll(self, timeout_seconds: float) -> list[tuple[int, Event]]:
        """Wait this long for something to happen, and return the events that it led to, each with its job's id."""
        with suppress(queue.Empty):
            self._inbox.get(timeout=max(timeout_seconds, 0))()
        if self._deadline is not None and time.monotonic() > self._deadline:
            self._end(self._running, Cancelled())
            self._replace_worker()
            self._outbox.append((NO_JOB, WorkerLost(None, to_cancel=True)))
        self._schedule()
        events, self._outbox = self._outbox, []
        return events

    def start(self) -> WorkerProcess | None:
        """Start the worker, unless it is running. The first job does so too."""
        if self._worker is None:
            self._worker_started = time.monotonic()
            try:
                self._worker = WorkerProcess(
                    self._launch,
                    on_event=lambda *arguments: self._inbox.put(partial(self._on_event, *arguments)),
                    on_exit=lambda worker: self._inbox.put(partial(self._on_exit, worker)),
                )
            except WeighbridgeError as error:
                self._give_up(error)
        return self._worker

    def close(self, patience_seconds: float = CANCEL_GRACE_SECONDS) -> None:
        worker, self._worker, self._running = self._worker, None, NO_JOB
        if worker:
            worker.stop(patience_seconds)

    def _switch(self, launch: Launch) -> None:
        self._launch = launch
        for job in list(self._jobs):
            self._end(job, Cancelled())
        self.close()
        self._outbox.append((NO_JOB, WorkerLost(None)))

    def _queue(self, job: int, queued: _Queued) -> None:
        if earlier := next((other.request for other in self._jobs.values() if not other.background), None):
            self._outbox.append((job, Status(f"Waiting for an earlier job: {earlier.job.name}")))
        self._jobs[job] = queued

    def _schedule(self) -> None:
        if self._deadline is not None or not self._jobs:
            return
        job = min(self._jobs, key=lambda job: (self._jobs[job].background, job))
        if job != self._running:
            self._running = job
            if worker := self.start():
                worker.send(protocol.run_line(job, self._jobs[job].request))

    def _cancel(self, job: int) -> None:
        if job not in self._jobs:
            return
        if self._worker:
            self._worker.send(protocol.cancel_line(job))
        if job != self._running:
            self._end(job, Cancelled())
        elif self._deadline is None:
            self._deadline = time.monotonic() + CANCEL_GRACE_SECONDS

    def _end(self, job: int, ending: Ending) -> None:
        del self._jobs[job]
        self._outbox.append((job, ending))
        if job == self._running:
            self._running, self._deadline = NO_JOB, None

    def _on_event(self, worker: WorkerProcess, job: int, event: Event) -> None:
        if worker is not self._worker or (job != NO_JOB and job not in self._jobs):
            return
        if isinstance(event, Status | PartStarted):
            self._jobs[job].doing = event.text if isinstance(event, Status) else event.file
        if isinstance(event, Failed) and event.finding.code == CannotOpen.code and self._launch.host:
            event = Failed(replace(event.finding, message=f"On {self._launch.host}: {event.finding.message}"))
        if isinstance(event, Ending):
            self._end(job, event)
        else:
            self._outbox.append((job, event))

    def _on_exit(self, worker: WorkerProcess) -> None:
        """The running job takes the blame. Those that were waiting or paused start afresh in the next worker."""
        if worker is not self._worker:
            return
        if not isinstance(cause := worker.cause_of_death(), WorkerDied):
            self._give_up(cause)
            return
        finding, blamed = cause.finding, self._running
        if blamed != NO_JOB:
            if doing := self._jobs[blamed].doing:
                finding = replace(finding, message=f"{finding.message} It had reached: {doing}.")
            self._end(blamed, Failed(finding) if self._deadline is None else Cancelled())
        self._outbox.append((NO_JOB, WorkerLost(finding if blamed == NO_JOB else None)))
        # One that dies of itself as it starts would do so again, so its successor waits for a job.
        if worker.greeted and (blamed != NO_JOB or time.monotonic() - self._worker_started > _STEADY_SECONDS):
            self._replace_worker()
        else:
            self.close(0)

    def _give_up(self, cause: WeighbridgeError) -> None:
        """The engine is out of reach, for the jobs that wait too. A later one tries again."""
        self._outbox.append((NO_JOB, WorkerLost(cause.finding)))
        for job in list(self._jobs):
            self._end(job, Failed(cause.finding))
        self.close(0)

    def _replace_worker(self) -> None:
        self.close(0)
        self.start()
