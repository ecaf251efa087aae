"""Runs real training steps, to set beside their prediction."""

import gc
import math
import queue
import time
from dataclasses import replace

import torch

from weighbridge.engine.api.events import Counted, Event, Job, Peak, Phase, Status, StepBegun
from weighbridge.engine.api.requests import Measure
from weighbridge.engine.api.results.training import Measurement
from weighbridge.engine.memory import devices
from weighbridge.engine.runtime.progress import Stop, in_thread
from weighbridge.engine.sources.locate import open_source
from weighbridge.engine.training import real_step
from weighbridge.engine.training.predict import predicting
from weighbridge.engine.training.predict.predictor import Variant
from weighbridge.engine.training.predict.tracer import StageKey
from weighbridge.engine.training.step import models
from weighbridge.engine.training.step.loading import refuse_unloadable

from .workspace import Workspace

_RAM_HEADROOM = 1.15  # The C library keeps some of what is freed.


def measure(request: Measure, _: Workspace) -> Job[Measurement]:
    source, checkpoint = yield from open_source(request.path)
    refuse_unloadable(checkpoint, source.name)
    step, chosen = models.completed(request, checkpoint.config), devices.choose(request.device)
    models.refuse_past_positions(step, checkpoint.config)
    device = torch.device(chosen.id)
    predictor = yield from predicting.predictor_for(checkpoint.config, step, predicting.traced_as(chosen.id))
    predicted = yield from predicting.predicted(
        predictor, Variant(step.tokens, step.batch, step.checkpointing, step.tiled)
    )
    devices.release()
    result = Measurement(step.tiled, chosen, predicted, devices.free_bytes(device), "out-of-memory")
    if predicted.total_bytes * (_RAM_HEADROOM if device.type == "cpu" else 1) > result.free_bytes and not step.insist:
        return replace(result, outcome="skipped")
    yield StepBegun(result)

    watch, stop = _Watch(step, chosen.id, len(predicted.stages)), Stop()

    def tell(number: int, key: StageKey) -> None:
        stop.heed()
        watch.hear(number, key)

    def run() -> real_step.Weighed | None:
        with devices.unless_out_of_memory():
            model = real_step.prepare(checkpoint.folder, checkpoint.config, step, device)
            return real_step.weigh(model, step, tiled=step.tiled, tell=tell)
        return None

    try:
        weighed = yield from in_thread(run, watch.news, stop)
    finally:
        gc.collect()
        devices.release()
    if weighed is None:
        return result
    total_bytes = max(stage.peak_bytes for stage in weighed.stages)
    if device.type != "cpu":  # In RAM, the line that this would stand on is that of the whole process.
        yield Peak(chosen.id, time.perf_counter(), 0, total_bytes, weighed.reserved_bytes)
    return replace(
        result,
        outcome="measured",
        step_bytes=weighed.step_bytes,
        total_bytes=total_bytes,
        reserved_bytes=weighed.reserved_bytes,
        spilled_bytes=devices.spilled_bytes(device, weighed.reserved_bytes) or None,
        stages=weighed.stages,
        tokens_per_second=step.batch * step.tokens / weighed.seconds,
        loss=weighed.loss if math.isfinite(weighed.loss) else None,
    )


class _Watch:
    """Turns the stages, which another thread reports, into events."""

    def __init__(self, step: Measure, device: str, stages: int) -> None:
        self._name, self._device, self._stages = "tiled" if step.tiled else "stock", device, stages
        self._latest: Event = Status("Loading the model")
        self._phases: queue.SimpleQueue[Phase] = queue.SimpleQueue()
        self._done, self._since = 0, time.perf_counter()

    def hear(self, number: int, key: StageKey) -> None:
        now, (phase, layer) = time.perf_counter(), key
        if not self._done or phase in ("loss", "optimizer"):
            ended = Phase("forward" if phase == "loss" else "backward", self._device, self._since, now)
            self._phases.put(ended if self._done else replace(ended, name="load"))
            self._since = now
        self._done += 1
        where = phase if layer is None else f"{phase}, layer {layer}"
        self._latest = Counted(f"The {self._name} step, {number + 1} of 2: {where}", self._done, 2 * self._stages)

    def news(self) -> Event:
        return self._latest if self._phases.empty() else self._phases.get()
