"""Measures the exact peak memory of a block of code, from the device's allocator."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import system

_MARK = "weighbridge.mark"


@dataclass(slots=True)
class PeakReading:
    """The peak memory of a `track_peak` block. Its figures are complete once the block has ended.

    Calling `mark` ends one interval and starts the next. Each interval's peak is counted above `resident_bytes`, the
    memory in use when the block began. `reserved_bytes` is `max_memory_reserved` over the whole block, counted from
    zero; only CUDA has it.
    """

    resident_bytes: int
    mark: Callable[[], None]
    interval_peaks_bytes: list[int] = field(default_factory=list)
    reserved_bytes: int | None = None

    @property
    def peak_bytes(self) -> int:
        """Return the peak of the whole block, above `resident_bytes`."""
        return max(self.interval_peaks_bytes, default=0)


def track_peak(device: torch.device) -> AbstractContextManager[PeakReading]:
    """Return a context manager that measures the peak memory that its block allocates on the device."""
    if device.type == "cuda":
        return _cuda_peak(device)
    return _polled_peak(torch.mps.current_allocated_memory) if device.type == "mps" else _cpu_peak()


@contextmanager
def _cuda_peak(device: torch.device) -> Iterator[PeakReading]:
    def mark() -> None:
        reading.interval_peaks_bytes.append(torch.cuda.max_memory_allocated(device) - reading.resident_bytes)
        reading.reserved_bytes = max(reading.reserved_bytes or 0, torch.cuda.max_memory_reserved(device))
        torch.cuda.reset_peak_memory_stats(device)

    torch.cuda.reset_peak_memory_stats(device)
    reading = PeakReading(torch.cuda.memory_allocated(device), mark)
    yield reading
    mark()


@contextmanager
def _cpu_peak() -> Iterator[PeakReading]:
    """Measure a CPU peak from the profiler's allocation events, since the CPU allocator keeps no counters."""

    def mark() -> None:
        with torch.autograd.profiler.record_function(_MARK):
            pass

    reading = PeakReading(system.resident_bytes(), mark)
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        yield reading
    events = [event for event in profile.kineto_results.events() if event.name() in ("[memory]", _MARK)]
    live_bytes, peaks = 0, [0]
    for event in sorted(events, key=lambda event: event.start_ns()):
        if event.name() == _MARK:
            peaks.append(live_bytes)
        else:
            live_bytes += event.nbytes()
            peaks[-1] = max(peaks[-1], live_bytes)
    reading.interval_peaks_bytes = peaks


@contextmanager
def _polled_peak(allocated_bytes: Callable[[], int]) -> Iterator[PeakReading]:
    """Measure a peak by reading a counter after every torch operation, for MPS, which records no peak."""
    peaks = [0]
    reading = PeakReading(allocated_bytes(), lambda: peaks.append(allocated_bytes() - reading.resident_bytes), peaks)

    class ReadAfterEachOperation(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **(kwargs or {}))
            peaks[-1] = max(peaks[-1], allocated_bytes() - reading.resident_bytes)
            return result

    with ReadAfterEachOperation():  # type: ignore[no-untyped-call]
        yield reading
