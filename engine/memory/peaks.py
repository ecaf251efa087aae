"""The true peak of a stretch of work, from each device's allocator."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import system


@dataclass(slots=True)
class PeakReading:
    """`peak_bytes` counts from `resident_bytes`, and is set when the block ends."""

    resident_bytes: int
    peak_bytes: int = 0


def track_peak(device: torch.device) -> AbstractContextManager[PeakReading]:
    if device.type == "cuda":
        return _cuda_peak(device)
    return _polled_peak(torch.mps.current_allocated_memory) if device.type == "mps" else _cpu_peak()


@contextmanager
def _cuda_peak(device: torch.device) -> Iterator[PeakReading]:
    torch.cuda.reset_peak_memory_stats(device)
    reading = PeakReading(torch.cuda.memory_allocated(device))
    yield reading
    reading.peak_bytes = torch.cuda.max_memory_allocated(device) - reading.resident_bytes


@contextmanager
def _cpu_peak() -> Iterator[PeakReading]:
    """The CPU allocator keeps no counters, but tells the profiler of every allocation and release."""
    reading = PeakReading(system.resident_bytes())
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        yield reading
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    reading.peak_bytes = max(accumulate((event.nbytes() for event in events), initial=0))


@contextmanager
def _polled_peak(allocated_bytes: Callable[[], int]) -> Iterator[PeakReading]:
    """MPS keeps no peak, so read its counter after every operation."""
    reading = PeakReading(allocated_bytes())

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **(kwargs or {}))
            reading.peak_bytes = max(reading.peak_bytes, allocated_bytes() - reading.resident_bytes)
            return result

    with Watch():  # type: ignore[no-untyped-call]
        yield reading
