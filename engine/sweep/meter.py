"""Measures the peak memory and the time of one point of a sweep."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace

import torch

from weighbridge.engine.api.events import Job, Peak, Phase
from weighbridge.engine.api.results.sweep import SweepPoint
from weighbridge.engine.memory import devices
from weighbridge.engine.memory.peaks import track_peak

from .workload import Workload

_RAM_HEADROOM = 1.5  # The RAM in use exceeds the allocator's peak, because the C library keeps some freed memory.
_MIN_ROUND_SECONDS = 0.05  # Shorter passes are repeated, and their median stands for the round.


class PointMeter:
    """Measures a workload at one chunk size, round after round. `point` has the results so far."""

    def __init__(self, workload: Workload, chunk_tokens: int | None) -> None:
        self._workload = workload
        self._device = workload.device
        self._timings: list[float] = []
        self.point = SweepPoint(chunk_tokens, workload.predicted_bytes(chunk_tokens))

    def measure(self) -> Job[SweepPoint]:
        """Time one more round, and return the updated point. The first round also measures the peak, as its warm-up."""
        point = self.point
        # The point counts as out of memory unless the measurement below completes.
        self.point = SweepPoint(point.chunk_tokens, point.predicted_bytes, out_of_memory=True)
        if not point.out_of_memory and self._is_safe_to_try():
            with devices.suppress_out_of_memory():
                forward = self._workload.forward(point.chunk_tokens)
                if point.peak_bytes is None:
                    peak = yield from self._measure_peak(forward)
                    point = replace(point, peak_bytes=peak.peak_bytes, reserved_bytes=peak.reserved_bytes)
                timings = self._timings
                timings.append((yield from self._time_round(forward)))
                self.point = replace(
                    point, seconds=statistics.median(timings), seconds_min=min(timings), seconds_max=max(timings)
                )
        if self.point.out_of_memory:
            devices.release_unused_memory()
        return self.point

    def _is_safe_to_try(self) -> bool:
        """Return whether the pass can be tried without the risk of getting the worker killed.

        CUDA raises an error when it runs out of memory. An operating system grants the memory and kills the process
        later.
        """
        return self._device.type == "cuda" or _RAM_HEADROOM * self.point.predicted_bytes < devices.free_bytes(
            self._device
        )

    def _measure_peak(self, forward: Callable[[], torch.Tensor]) -> Job[Peak]:
        devices.release_unused_memory()
        # The first matmul on CUDA allocates cuBLAS's workspace, which must not be counted.
        if self._device.type == "cuda" or self._workload.needs_warm_up:
            yield from self._run_pass(forward, report_phases=False)
        with track_peak(self._device) as reading:
            yield from self._run_pass(forward, report_phases=True)
        peak = Peak(str(self._device), self._now(), reading.resident_bytes, reading.peak_bytes, reading.reserved_bytes)
        yield peak
        return peak

    def _time_round(self, forward: Callable[[], torch.Tensor]) -> Job[float]:
        timings: list[float] = []
        while sum(timings) < _MIN_ROUND_SECONDS:
            timings.append((yield from self._run_pass(forward, report_phases=not timings)))
        return statistics.median(timings)

    def _run_pass(self, forward: Callable[[], torch.Tensor], *, report_phases: bool) -> Job[float]:
        """Run one forward and backward pass, and return its seconds. The job can be cancelled after either half."""
        try:
            start = self._now()
            output = forward()
            forward_phase = Phase("forward", str(self._device), start, self._now())
            yield forward_phase if report_phases else None
            start = self._now()
            output.backward(self._workload.upstream)
            backward_phase = Phase("backward", str(self._device), start, self._now())
            yield backward_phase if report_phases else None
            return sum(phase.end_seconds - phase.start_seconds for phase in (forward_phase, backward_phase))
        finally:
            for leaf in self._workload.leaves:
                leaf.grad = None

    def _now(self) -> float:
        """Wait for the device to finish its work, and return the time."""
        devices.synchronize(self._device)
        return time.perf_counter()
