"""Shares CUDA's peak counters with the script, whose `max_memory_allocated` must not notice that we reset them."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

Statistics = dict[str, Any]
_READERS = ("_cuda_memoryStats", "_accelerator_getDeviceStats")
_RESETTERS = ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats")


class SharedPeaks:
    """Remembers the peaks that we reset, and puts them back into what the script reads until it resets them itself.

    `bindings` is `torch._C`, through which every function of `torch.cuda` and `torch.accelerator` reads and resets.
    """

    def __init__(self, bindings: Any) -> None:
        self._read: Callable[[int], Statistics] = bindings._cuda_memoryStats
        self._reset: Callable[[int], None] = bindings._cuda_resetPeakMemoryStats
        self._remembered: dict[int, Statistics] = {}
        self._lost: dict[int, Statistics] = {}
        """The peaks that the script has reset since our last reading."""
        for names, replacement in ((_READERS, self._read_for_script), (_RESETTERS, self._reset_for_script)):
            for name in names:
                if hasattr(bindings, name):
                    setattr(bindings, name, partial(replacement, getattr(bindings, name)))

    def read_and_reset(self, index: int) -> Statistics:
        """Return the device's statistics, with the peaks since the last call."""
        statistics = self._read(index)
        self._reset(index)
        _remember_peaks(self._remembered.setdefault(index, {}), statistics)
        _restore_peaks(statistics, self._lost.pop(index, {}))
        return statistics

    def _read_for_script(self, read: Callable[[int], Statistics], index: int) -> Statistics:
        statistics = read(index)
        _restore_peaks(statistics, self._remembered.get(index, {}))
        return statistics

    def _reset_for_script(self, reset: Callable[[int], None], index: int) -> None:
        if self._remembered.pop(index, None) is not None or index in self._lost:
            _remember_peaks(self._lost.setdefault(index, {}), self._read(index))
        reset(index)


@cache
def shared_peaks() -> SharedPeaks:
    return SharedPeaks(torch._C)


def _remember_peaks(remembered: Statistics, statistics: Statistics) -> None:
    if "peak" in statistics:
        remembered["peak"] = max(remembered.get("peak", 0), statistics["peak"])
        return
    for name, value in statistics.items():
        if isinstance(value, dict):
            _remember_peaks(remembered.setdefault(name, {}), value)


def _restore_peaks(statistics: Statistics, remembered: Statistics) -> None:
    for name in remembered.keys() & statistics.keys():
        if name == "peak":
            statistics[name] = max(statistics[name], remembered[name])
        else:
            _restore_peaks(statistics[name], remembered[name])
