"""Follows a run through its phases and steps, and writes the records of each."""

import time
from collections.abc import Callable
from typing import Literal

import torch

from . import process_memory
from .batches import larger
from .format import Interlude, Phase, Record, Shape
from .meters import Meter, Reading, meter_for
from .settings import RunSettings
from .step import Step
from .step_queue import StepQueue

MALLOC_READING_GROWTH_BYTES = 4 << 20


class Timeline:
    """The current phase and step. The time between two steps counts towards the forward phase of the second."""

    def __init__(self, write: Callable[[Record], None]) -> None:
        self._write = write
        self.settings = RunSettings(write)
        self.queue = StepQueue(write, self.settings)
        self.meter = Meter()
        self.phase: Phase = "setup"
        self.batch: Shape = None
        self.step = Step()
        self.finished_steps = 0
        self._is_device_written = False
        self._next_malloc_reading_bytes = 0
        self._step_began = self._interlude_began = 0.0
        self._interlude: Interlude | None = None

    @property
    def step_number(self) -> int:
        """The step under way or, outside training, the last one that finished."""
        return self.finished_steps + (self.phase in ("forward", "backward", "optimizer"))

    def use_device(self, *devices: torch.device | None, again: bool = False) -> None:
        """Measure the first accelerator among `devices` from now on, unless one is being measured already.

        The device is written once, or `again` if asked, since a script can change its own limit.
        """
        if self.meter.device.type == "cpu":
            for device in devices:
                if device is not None and (meter := meter_for(device)):
                    self.meter, self._is_device_written = meter, False
                    break
        if again or not self._is_device_written:
            self._is_device_written = True
            self._write(self.meter.describe())

    def enter(self, phase: Phase, batch: Shape) -> None:
        """Begin a phase. A step that was only waiting for a further optimizer is finished first."""
        if phase != "optimizer":
            self.finish_step()
        reading = self.measure()
        self.end_interlude()
        if phase in ("evaluation", "saving"):
            self._begin_interlude(phase, batch, reading)
        else:
            self.step.has_begun = True
            self._step_began = self._step_began or time.perf_counter()
        self.phase, self.batch = phase, batch
        self._announce(reading)

    def evaluate(self, batch: Shape) -> None:
        """Begin an evaluation, or go on to its next batch. Only a batch that is the largest so far is written."""
        if self._interlude is None or self.phase != "evaluation":
            self.enter("evaluation", batch)
            return
        self.batch = batch
        if larger(self._interlude["batch"], batch) is not self._interlude["batch"]:
            self._interlude["batch"] = batch
            self._announce(self.measure())

    def extend_interlude(self) -> None:
        """Note that the evaluation or the save has lasted until now."""
        if self._interlude is not None:
            self._interlude["seconds"] = round(time.perf_counter() - self._interlude_began, 6)

    def end_interlude(self, path: str | None = None) -> None:
        """Write the evaluation or the save that is under way, if any, and leave its time out of the step's."""
        interlude, self._interlude = self._interlude, None
        if interlude is not None:
            if path is not None:
                interlude["path"] = path
            self._write(interlude)
            if self._step_began:
                self._step_began += interlude["seconds"]
            self._return_to_training()

    def measure(self) -> Reading:
        """Read the meter, and count its peak towards the current phase."""
        reading, step = self.meter.read(), self.step
        if self._interlude is not None:
            self._interlude["peak_bytes"] = max(self._interlude["peak_bytes"], reading.peak_bytes)
        elif self.phase != "setup":
            step.peaks[self.phase] = max(step.peaks.get(self.phase, 0), reading.peak_bytes)
            if reading.reserved_bytes is not None:
                step.reserved_bytes = max(step.reserved_bytes or 0, reading.reserved_bytes)
        return reading

    def end_update(self, optimizer: object) -> None:
        self.step.optimizer_ids.add(id(optimizer))
        reading = self.measure()
        self.step.end_update(time.perf_counter() - self._step_began, reading)
        if self.meter.device.type == "cpu" and reading.used_bytes >= self._next_malloc_reading_bytes:
            self._next_malloc_reading_bytes = reading.used_bytes + MALLOC_READING_GROWTH_BYTES
            self.step.malloc_bytes = process_memory.allocated_bytes()

    def finish_step(self) -> None:
        """Queue the step for writing, if an optimizer has updated the weights."""
        if self.step.optimizer_ids:
            step, self.step = self.step, Step()
            self.finished_steps += 1
            self._step_began += step.seconds
            step.finish(self.finished_steps)
            self._return_to_training()
            if step.batch_count > 1:
                self.settings.note_at_least("accumulation", step.batch_count)
            self.queue.add(step)

    def abandon_step(self) -> None:
        """Forget the step that failed, since a script that survives starts it again."""
        self.step = Step()
        self._step_began = self._step_began and time.perf_counter()
        if self.phase != "evaluation":
            self.end_interlude()
            self._return_to_training()

    def _return_to_training(self) -> None:
        self.phase, self.batch = "forward" if self._step_began else "setup", None

    def _begin_interlude(self, phase: Literal["evaluation", "saving"], batch: Shape, reading: Reading) -> None:
        if not self.step.batch_count:
            self.step = Step()  # Whatever came since the last step was no part of the next one.
        self._interlude_began = time.perf_counter()
        self._interlude = {
            "type": "interlude",
            "step": self.finished_steps,
            "phase": phase,
            "seconds": 0.0,
            "peak_bytes": reading.used_bytes,
            "batch": batch,
        }

    def _announce(self, reading: Reading) -> None:
        step, used = self.step_number, reading.used_bytes
        self._write({"type": "phase", "step": step, "phase": self.phase, "batch": self.batch, "used_bytes": used})
