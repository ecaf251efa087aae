"""Predicts a step on one of the engine's devices, and then measures it there."""

import gc
import math
import queue
import time
from collections import Counter
from dataclasses import replace

import torch

from weighbridge.engine.api.events import Event, Job, Peak, Phase, Status, StepsDone, StepStarted
from weighbridge.engine.api.requests import Measure
from weighbridge.engine.api.results.training import Measurement, Stage
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.memory import devices
from weighbridge.engine.runtime.progress import StopFlag, in_thread
from weighbridge.engine.training.plan.hardware import own_card
from weighbridge.engine.training.plan.planner import Planner
from weighbridge.engine.training.run import Run
from weighbridge.engine.training.step.models import refuse_past_positions
from weighbridge.engine.training.traces import StageKey

from . import real_step
from .meter import STEPS

_RAM_HEADROOM = 1.15  # The C library keeps some of the memory that is freed.


def predict_and_measure(request: Measure, checkpoint: Checkpoint) -> Job[Measurement]:
    """Predict the run's memory, then train real steps, and return the predicted and the measured figures.

    Running out of memory is reported in the result, not raised. Unless the request has `run_anyway`, the real steps are
    skipped if they are predicted not to fit.
    """
    chosen = devices.choose(request.device)
    run, device = Run.of(request, checkpoint.config, own_card(chosen.id)), torch.device(chosen.id)
    refuse_past_positions(run.tokens, checkpoint.config)
    planner = Planner(checkpoint.config)
    predicted = yield from planner.in_background("Tracing", lambda: planner.footprint(run))
    devices.release_unused_memory()
    result = Measurement(run.tiled, chosen, predicted, devices.free_bytes(device), "out-of-memory")
    peak_bytes = max(predicted.total_bytes, predicted.evaluation_bytes or 0)
    if peak_bytes * (_RAM_HEADROOM if device.type == "cpu" else 1) > result.free_bytes and not request.run_anyway:
        return replace(result, outcome="skipped")
    yield StepStarted(result)

    progress, stop = _Progress(run, chosen.id, predicted.stages), StopFlag()

    def on_stage(step: int, stage: StageKey) -> None:
        stop.raise_if_cancelled()
        progress.begin_stage(step, stage)

    def load_and_measure() -> real_step.MeasuredStep | None:
        with devices.suppress_out_of_memory():
            model = real_step.prepare(checkpoint.folder, checkpoint.config, run, device)
            return real_step.measure_step(model, run, on_stage)
        return None

    try:
        step = yield from in_thread(load_and_measure, progress.next_event, stop)
    finally:
        gc.collect()
        devices.release_unused_memory()
    if step is None:
        return result
    if device.type != "cpu":  # The chart's line for RAM is the whole process's, so this peak would not lie on it.
        yield Peak(chosen.id, time.perf_counter(), 0, step.total_bytes, step.reserved_bytes)
    return replace(
        result,
        outcome="measured",
        step_bytes=step.step_bytes,
        total_bytes=step.total_bytes,
        evaluation_bytes=step.evaluation_bytes,
        reserved_bytes=step.reserved_bytes,
        spilled_bytes=devices.spilled_bytes(device, step.reserved_bytes) or None,
        stages=step.stages,
        tokens_per_second=run.accumulation * run.batch * run.sequences_per_example * run.tokens / step.seconds,
        loss=step.loss if math.isfinite(step.loss) else None,
    )


class _Progress:
    """Turns the stages, which the training thread reports, into events."""

    def __init__(self, run: Run, device: str, stages: tuple[Stage, ...]) -> None:
        self._model, self._device = "tiled" if run.tiled else "stock", device
        phases = Counter(stage.phase for stage in stages)
        forward = (phases["forward"] + phases["loss"]) * (2 if run.trainer == "dpo" else 1)  # The reference's too.
        self._total = STEPS * ((forward + phases["backward"]) * run.accumulation + 1) + forward * bool(run.eval_batch)
        self._latest: Event = Status("Loading the model")
        self._phases: queue.SimpleQueue[Phase] = queue.SimpleQueue()
        self._done, self._since = 0, time.perf_counter()

    def begin_stage(self, step: int, stage: StageKey) -> None:
        now, (phase, layer) = time.perf_counter(), stage
        if not self._done or phase in ("loss", "optimizer"):
            ended = Phase("forward" if phase == "loss" else "backward", self._device, self._since, now)
            self._phases.put(ended if self._done else replace(ended, name="load"))
            self._since = now
        self._done = min(self._done + 1, self._total)
        place = phase if layer is None else f"{phase}, layer {layer}"
        work = f"step, {step + 1} of {STEPS}" if step < STEPS else "model's evaluation"
        self._latest = StepsDone(f"The {self._model} {work}: {place}", self._done, self._total)

    def next_event(self) -> Event:
        return self._latest if self._phases.empty() else self._phases.get()
