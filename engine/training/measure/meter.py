"""Measures a training loop's memory, stage by stage, in its second step. The first creates the optimizer's state."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch

from weighbridge.engine.api.results.training import Stage
from weighbridge.engine.memory import devices
from weighbridge.engine.memory.peaks import track_peak
from weighbridge.engine.training.step import recipe
from weighbridge.engine.training.step.models import backbone_of, decoder_layers, without_peft
from weighbridge.engine.training.step.stages import reporting_stages
from weighbridge.engine.training.traces import StageKey

STEPS = 2
OnStage = Callable[[int, StageKey], None]
"""Called as each stage begins, with the number of the step, from 0. In evaluation that number is `STEPS`."""


class MeasuredStep(NamedTuple):
    """The memory, time and loss measured for a real step. The fields have the same names as in `Measurement`."""

    step_bytes: int
    stages: tuple[Stage, ...]
    evaluation_bytes: int | None
    reserved_bytes: int | None
    seconds: float
    loss: float

    @property
    def total_bytes(self) -> int:
        return max(stage.peak_bytes for stage in self.stages)


class Meter:
    """Measures the peak memory of each stage of a real training loop, and the time of a step.

    Run the loop inside `measuring`, and have it call `begin_step` and `end_step`. Any forward pass after the last step
    counts as evaluation.
    """

    def __init__(self, device: torch.device, on_stage: OnStage) -> None:
        self._device, self._on_stage = device, on_stage
        self._step = 0
        self._intervals: list[tuple[int, StageKey | None]] = [(0, None)]
        """The step and the stage of each interval of the reading. A step opens with one that has no stage."""

    @contextmanager
    def measuring(self, *models: Any) -> Iterator[None]:
        """Measure the memory that the `with` block allocates on top of these models' weights, stage by stage."""
        devices.release_unused_memory()
        weights_bytes = _size_bytes(models)
        with ExitStack() as stack:
            for base in map(without_peft, models):
                backbone = backbone_of(base)
                stack.enter_context(backbone.register_forward_pre_hook(lambda *_: self.begin_stage(("forward", None))))
                stack.enter_context(reporting_stages(backbone, decoder_layers(base), self.begin_stage))
            self._reading = stack.enter_context(track_peak(self._device))
            yield
        # The CPU's allocator has no counter for what was there before.
        self._earlier_bytes = weights_bytes if self._device.type == "cpu" else self._reading.resident_bytes

    def begin_step(self) -> None:
        self._begin_interval(None)
        self._started = time.perf_counter()

    def begin_stage(self, stage: StageKey) -> None:
        self._begin_interval(stage)
        self._on_stage(self._step, stage)

    def end_step(self) -> None:
        devices.synchronize(self._device)
        self._seconds = time.perf_counter() - self._started
        self._step += 1

    def result(self, loss: float) -> MeasuredStep:
        """Return the figures of the last step, once `measuring` has ended."""
        peaks: dict[StageKey, int] = {}
        resident_bytes = evaluation_bytes = 0
        for (step, stage), added_bytes in zip(self._intervals, self._reading.interval_peaks_bytes, strict=True):
            peak_bytes = self._earlier_bytes + added_bytes
            if step == STEPS:
                evaluation_bytes = max(evaluation_bytes, peak_bytes)
            elif stage is None:
                resident_bytes = peak_bytes
            elif step == STEPS - 1:
                peaks[stage] = max(peaks.get(stage, 0), peak_bytes)
        return MeasuredStep(
            step_bytes=max(each for (phase, _), each in peaks.items() if phase != "optimizer") - resident_bytes,
            stages=tuple(Stage(*stage, peak_bytes) for stage, peak_bytes in peaks.items()),
            evaluation_bytes=evaluation_bytes or None,
            reserved_bytes=self._reading.reserved_bytes,
            seconds=self._seconds,
            loss=loss,
        )

    def _begin_interval(self, stage: StageKey | None) -> None:
        self._reading.mark()
        self._intervals.append((self._step, stage))


def _size_bytes(models: Iterable[Any]) -> int:
    tensors = [tensor for model in models for tensor in (*model.parameters(), *model.buffers())]
    tensors += [scale for tensor in tensors for scale in recipe.quantisation_tensors(tensor)]
    return sum({tensor.data_ptr(): tensor.nbytes for tensor in tensors}.values())
