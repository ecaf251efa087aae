"""Queues jobs, runs them in the worker, and replaces the worker if it dies. It does not use Qt."""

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
from weighbridge.engine.api.events import Cancelled, Ending, Event, Failed, ShardStarted, Status, WorkerLost
from weighbridge.engine.api.protocol import NO_JOB
from weighbridge.engine.api.requests import Request

from . import inputs
from .spawning import WORKER_COMMAND, Launch
from .worker_process import WorkerProcess

CANCEL_GRACE_SECONDS = 0.6
"""How long a cancelled job gets to stop before its worker is terminated. Cancel then takes under a second in all."""
_MIN_UPTIME_TO_RESTART_SECONDS = 2.0


@dataclass(slots=True)
class _PendingJob:
    request: Request[Any]
    background: bool
    is_brief: bool
    last_progress: str = ""


class Supervisor:
    """Runs jobs in order of arrival, and pauses a background job for as long as any other is waiting.

    `submit`, `cancel` and `switch` may be called from any thread. All the work happens in the thread that calls `poll`.
    """

    def __init__(self, launch: Launch | None = None) -> None:
        self._launch = launch or Launch(WORKER_COMMAND)
        self._ids = itertools.count(NO_JOB + 1)
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._outbox: list[tuple[int, Event]] = []
        self._jobs: dict[int, _PendingJob] = {}
        self._running = NO_JOB
        self._cancel_deadline: float | None = None
        self._worker: WorkerProcess | None = None
        self._worker_started = 0.0

    @property
    def worker_pid(self) -> int | None:
        return worker.pid if (worker := self._worker) else None

    def submit(self, request: Request[Any], *, background: bool = False, is_brief: bool = False) -> int:
        """Queue a job, and return the id that `poll` gives with its events.

        A background job that `is_brief` goes ahead of the other background jobs, which may take minutes.
        """
        inputs.remember_request(request)
        job = next(self._ids)
        self._inbox.put(partial(self._queue, job, _PendingJob(request, background, is_brief)))
        return job

    def cancel(self, job: int) -> None:
        self._inbox.put(partial(self._cancel, job))

    def switch(self, launch: Launch) -> None:
        """Cancel every job, and run later ones in the engine that `launch` starts."""
        self._inbox.put(partial(self._switch, launch))

    def poll(self, timeout_seconds: float) -> list[tuple[int, Event]]:
        """Wait up to `timeout_seconds` for something to happen, and return the new events with their jobs' ids."""
        with suppress(queue.Empty):
            self._inbox.get(timeout=max(timeout_seconds, 0))()
        if self._cancel_deadline is not None and time.monotonic() > self._cancel_deadline:
            self._end(self._running, Cancelled())
            self._replace_worker()
            self._outbox.append((NO_JOB, WorkerLost(None, killed_to_cancel=True)))
        self._schedule()
        events, self._outbox = self._outbox, []
        return events

    def start(self) -> WorkerProcess | None:
        """Start the worker if it is not running, and return it, or None on failure. A job does this when needed."""
        if self._worker is None:
            self._worker_started = time.monotonic()
            try:
                self._worker = WorkerProcess(
                    self._launch,
                    on_event=lambda *arguments: self._inbox.put(partial(self._on_event, *arguments)),
                    on_exit=lambda worker: self._inbox.put(partial(self._on_exit, worker)),
                )
            except WeighbridgeError as error:
                self._fail_all_jobs(error)
        return self._worker

    def close(self, grace_seconds: float = CANCEL_GRACE_SECONDS) -> None:
        """Stop the worker, giving it `grace_seconds` to exit by itself."""
        worker, self._worker, self._running = self._worker, None, NO_JOB
        if worker:
            worker.stop(grace_seconds)

    def _switch(self, launch: Launch) -> None:
        self._launch = launch
        for job in list(self._jobs):
            self._end(job, Cancelled())
        self.close()
        self._outbox.append((NO_JOB, WorkerLost(None)))

    def _queue(self, job: int, pending: _PendingJob) -> None:
        if earlier := next((other.request for other in self._jobs.values() if not other.background), None):
            self._outbox.append((job, Status(f"Waiting for an earlier job: {earlier.job.name}")))
        self._jobs[job] = pending

    def _schedule(self) -> None:
        """Tell the worker to run the job that is first in line, unless a cancellation is under way."""
        if self._cancel_deadline is not None or not self._jobs:
            return
        job = min(self._jobs, key=lambda job: (self._jobs[job].background, not self._jobs[job].is_brief, job))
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
        elif self._cancel_deadline is None:
            self._cancel_deadline = time.monotonic() + CANCEL_GRACE_SECONDS

    def _end(self, job: int, ending: Ending) -> None:
        del self._jobs[job]
        self._outbox.append((job, ending))
        if job == self._running:
            self._running, self._cancel_deadline = NO_JOB, None

    def _on_event(self, worker: WorkerProcess, job: int, event: Event) -> None:
        if worker is not self._worker or (job != NO_JOB and job not in self._jobs):
            return
        if isinstance(event, Status | ShardStarted):
            self._jobs[job].last_progress = event.text if isinstance(event, Status) else event.file
        if isinstance(event, Failed) and event.finding.code == CannotOpen.code and self._launch.host:
            event = Failed(replace(event.finding, message=f"On {self._launch.host}: {event.finding.message}"))
        if isinstance(event, Ending):
            self._end(job, event)
        else:
            self._outbox.append((job, event))

    def _on_exit(self, worker: WorkerProcess) -> None:
        """Fail the running job after the worker died. Waiting and paused jobs start again in the next worker."""
        if worker is not self._worker:
            return
        if not isinstance(cause := worker.exit_reason(), WorkerDied):
            self._fail_all_jobs(cause)
            return
        finding, interrupted = cause.finding, self._running
        if interrupted != NO_JOB:
            if last_progress := self._jobs[interrupted].last_progress:
                finding = replace(finding, message=f"{finding.message} The job's last progress was: {last_progress}.")
            self._end(interrupted, Failed(finding) if self._cancel_deadline is None else Cancelled())
        self._outbox.append((NO_JOB, WorkerLost(finding if interrupted == NO_JOB else None)))
        # A worker that dies right after starting would do so again, so it is replaced only when a job needs it.
        uptime_seconds = time.monotonic() - self._worker_started
        if worker.greeted and (interrupted != NO_JOB or uptime_seconds > _MIN_UPTIME_TO_RESTART_SECONDS):
            self._replace_worker()
        else:
            self.close(0)

    def _fail_all_jobs(self, cause: WeighbridgeError) -> None:
        """Fail every job because the engine cannot be reached. The next job to be submitted tries again."""
        self._outbox.append((NO_JOB, WorkerLost(cause.finding)))
        for job in list(self._jobs):
            self._end(job, Failed(cause.finding))
        self.close(0)

    def _replace_worker(self) -> None:
        self.close(0)
        self.start()
