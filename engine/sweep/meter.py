"""Measures one point of a sweep, a round at a time."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace

import torch

from weighbridge.engine.api.events import Job, Peak, Phase
from weighbridge.engine.api.results.sweep import SweepPoint
from weighbridge.engine.memory import devices
from weighbridge.engine.memory.peaks import track_peak

from .subject import Subject

_HEADROOM = 1.5  # RAM in use passes the allocator's peak, since the C library keeps some of what is freed.
_LEAST_ROUND_SECONDS = 0.05  # Shorter passes are repeated, and their median stands for the round.


class Meter:
    def __init__(self, subject: Subject, chunk_tokens: int | None) -> None:
        self._subject = subject
        self._device = subject.device
        self._timings: list[float] = []
        self.point = SweepPoint(chunk_tokens, subject.predicted_bytes(chunk_tokens))

    def measure(self) -> Job[SweepPoint]:
        """One more timing. The first round takes the peak too, in a pass that doubles as the warm-up."""
        point = self.point
        self.point = SweepPoint(point.chunk_tokens, point.predicted_bytes, out_of_memory=True)
        if not point.out_of_memory and self._worth_trying():
            with devices.unless_out_of_memory():
                forward = self._subject.forward(point.chunk_tokens)
                if point.peak_bytes is None:
                    peak = yield from self._peak(forward)
                    point = replace(point, peak_bytes=peak.peak_bytes, reserved_bytes=peak.reserved_bytes)
                timings = self._timings
                timings.append((yield from self._seconds(forward)))
                self.point = replace(
                    point, seconds=statistics.median(timings), seconds_min=min(timings), seconds_max=max(timings)
                )
        if self.point.out_of_memory:
            devices.release()
        return self.point

    def _worth_trying(self) -> bool:
        """CUDA refuses memory that it lacks. An operating system grants it, and kills the process later."""
        return self._device.type == "cuda" or _HEADROOM * self.point.predicted_bytes < devices.free_bytes(self._device)

    def _peak(self, forward: Callable[[], torch.Tensor]) -> Job[Peak]:
        devices.release()
        if self._device.type == "cuda":  # The first product allocates cuBLAS's workspace, which then stays.
            yield from self._pass(forward, marked=False)
        with track_peak(self._device) as reading:
            yield from self._pass(forward, marked=True)
        peak = Peak(str(self._device), self._now(), reading.resident_bytes, reading.peak_bytes, reading.reserved_bytes)
        yield peak
        return peak

    def _seconds(self, forward: Callable[[], torch.Tensor]) -> Job[float]:
        timings: list[float] = []
        while sum(timings) < _LEAST_ROUND_SECONDS:
            timings.append((yield from self._pass(forward, marked=not timings)))
        return statistics.median(timings)

    def _pass(self, forward: Callable[[], torch.Tensor], *, marked: bool) -> Job[float]:
        """The seconds of one forward and backward, with a chance to cancel after each."""
        try:
            start = self._now()
            output = forward()
            first = Phase("forward", str(self._device), start, self._now())
            yield first if marked else None
            start = self._now()
            output.backward(self._subject.upstream)
            second = Phase("backward", str(self._device), start, self._now())
            yield second if marked else None
            return sum(phase.end_seconds - phase.start_seconds for phase in (first, second))
        finally:
            for leaf in self._subject.leaves:
                leaf.grad = None

    def _now(self) -> float:
        devices.synchronize(self._device)
        return time.perf_counter()
