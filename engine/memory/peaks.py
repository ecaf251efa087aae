"""The true peak of a stretch of work, from each device's allocator."""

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
    """`mark` ends one stretch and begins the next. Their peaks count from `resident_bytes`, and are there when the
    block ends.

    `reserved_bytes` is `max_memory_reserved` over the whole block, counted from zero. Only CUDA has it.
    """

    resident_bytes: int
    mark: Callable[[], None]
    stretches_bytes: list[int] = field(default_factory=list)
    reserved_bytes: int | None = None

    @property
    def peak_bytes(self) -> int:
        return max(self.stretches_bytes, default=0)


def track_peak(device: torch.device) -> AbstractContextManager[PeakReading]:
    if device.type == "cuda":
        return _cuda_peak(device)
    return _polled_peak(torch.mps.current_allocated_memory) if device.type == "mps" else _cpu_peak()


@contextmanager
def _cuda_peak(device: torch.device) -> Iterator[PeakReading]:
    def mark() -> None:
        reading.stretches_bytes.append(torch.cuda.max_memory_allocated(device) - reading.resident_bytes)
        reading.reserved_bytes = max(reading.reserved_bytes or 0, torch.cuda.max_memory_reserved(device))
        torch.cuda.reset_peak_memory_stats(device)

    torch.cuda.reset_peak_memory_stats(device)
    reading = PeakReading(torch.cuda.memory_allocated(device), mark)
    yield reading
    mark()


@contextmanager
def _cpu_peak() -> Iterator[PeakReading]:
    """The CPU allocator keeps no counters, but tells the profiler of every allocation and release."""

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
    reading.stretches_bytes = peaks


@contextmanager
def _polled_peak(allocated_bytes: Callable[[], int]) -> Iterator[PeakReading]:
    """MPS keeps no peak, so read its counter after every operation."""
    peaks = [0]
    reading = PeakReading(allocated_bytes(), lambda: peaks.append(allocated_bytes() - reading.resident_bytes), peaks)

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **(kwargs or {}))
            peaks[-1] = max(peaks[-1], allocated_bytes() - reading.resident_bytes)
            return result

    with Watch():  # type: ignore[no-untyped-call]
        yield reading
