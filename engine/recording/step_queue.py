"""Writes finished steps in order, as their values reach the host, and the first NaN or Inf among them."""

import time
from collections import deque
from collections.abc import Callable

from .format import NotFinite, Record
from .settings import RunSettings
from .step import Step

MAX_SKIPPED_BAD_LOSSES = 5
"""A lower scale cannot repair a loss, so this many in a row that are NaN or Inf count even if GradScaler skips them."""


class StepQueue:
    def __init__(self, write: Callable[[Record], None], settings: RunSettings) -> None:
        self._write, self._settings = write, settings
        self._waiting: deque[Step] = deque()
        self._skipped_bad_losses: list[NotFinite] = []
        self.has_seen_not_finite = False

    def add(self, step: Step) -> None:
        """Queue a step. Of one in which no optimizer made an update, only a NaN or Inf is written."""
        self._waiting.append(step)
        self.write_arrived()

    def write_arrived(self) -> None:
        while self._waiting and self._waiting[0].has_arrived():
            step = self._waiting.popleft()
            if step.optimizer_ids:
                self._write(step.record())
            if step.mask_minimum and step.mask_minimum.values[0] == 0:
                self._settings.note_at_least("padded", True)
            if not self.has_seen_not_finite:
                self._check(step)

    def write_all(self, timeout_seconds: float = 5.0) -> None:
        """Wait for the device to deliver the remaining steps. One that has hung or crashed never will."""
        deadline = time.monotonic() + timeout_seconds
        self.write_arrived()
        while self._waiting and time.monotonic() < deadline:
            time.sleep(0.005)
            self.write_arrived()
        self._waiting.clear()

    def _check(self, step: Step) -> None:
        if (found := step.not_finite()) is None:
            if step.optimizer_ids:
                self._skipped_bad_losses.clear()
            return
        if step.is_skipped and found["origin"] == "loss":
            self._skipped_bad_losses.append(found)
            if len(self._skipped_bad_losses) < MAX_SKIPPED_BAD_LOSSES:
                return
            found = self._skipped_bad_losses[0]
        self.has_seen_not_finite = True
        self._write(found)
