"""Repeats a background job, with a pause between one and the next."""

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QObject, QTimer, Signal

from weighbridge.app.window.engine_client import EngineClient, JobHandle
from weighbridge.engine.api.codes import Trait
from weighbridge.engine.api.events import Ending, Event, Failed
from weighbridge.engine.api.requests import Request

_PAUSE_MS, _PAUSE_AFTER_FAILURE_MS = 1000, 10_000


class Poller(QObject):
    """Submits `next_request()` again and again, from `start` until `stop`. `received` carries the jobs' events.

    While the engine cannot be reached, it waits for the user to reconnect instead of trying again by itself.
    """

    received = Signal(object)

    def __init__(
        self, parent: QObject, engine: EngineClient, next_request: Callable[[], Request[Any]], *, is_brief: bool
    ) -> None:
        super().__init__(parent)
        self._engine, self._next_request, self._is_brief = engine, next_request, is_brief
        self._job: JobHandle | None = None
        self._is_active = self._is_disconnected = False
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self._submit)
        engine.memory_sampled.connect(self._resume_if_reconnected)

    def start(self) -> None:
        """Start, unless it already has."""
        if not self._is_active:
            self._is_active = True
            self._timer.start(0)

    def stop(self) -> None:
        self._is_active = self._is_disconnected = False
        self._timer.stop()
        if self._job:
            self._job.abandon()
            self._job = None

    def _submit(self) -> None:
        self._job = self._engine.submit(self._next_request(), background=True, is_brief=self._is_brief)
        self._job.received.connect(self._on_event)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Ending):
            self._job = None
            self._is_disconnected = isinstance(event, Failed) and event.finding.has(Trait.ENGINE_UNREACHABLE)
            if not self._is_disconnected:
                self._timer.start(_PAUSE_AFTER_FAILURE_MS if isinstance(event, Failed) else _PAUSE_MS)
        self.received.emit(event)

    def _resume_if_reconnected(self) -> None:
        if self._is_disconnected:
            self._is_disconnected = False
            self._timer.start(0)
