"""Reads a device's memory, and its peak since the last reading, without waiting for the device."""

import platform
from typing import NamedTuple

import torch

from . import process_memory
from .cuda_peaks import shared_peaks
from .format import Device


class Reading(NamedTuple):
    peak_bytes: int
    used_bytes: int
    reserved_bytes: int | None


class Meter:
    """The process's resident memory.

    A peak that is the process's highest so far is exact. A lower one is the highest of the polls, because resetting
    the system's high-water mark would change what the script itself reads from `getrusage`.
    """

    device = torch.device("cpu")

    def __init__(self) -> None:
        self._polled_bytes = 0
        self._highest_bytes = process_memory.highest_resident_bytes()

    def poll(self, resident_bytes: int) -> None:
        self._polled_bytes = max(self._polled_bytes, resident_bytes)

    def read(self) -> Reading:
        used, highest = process_memory.resident_bytes(), process_memory.highest_resident_bytes()
        peak = max(self._polled_bytes, used, highest if highest > self._highest_bytes else 0)
        self._polled_bytes, self._highest_bytes = used, highest
        return Reading(peak, used, None)

    def describe(self) -> Device:
        return self._record(platform.machine(), process_memory.limit_bytes())

    def _record(self, name: str, total_bytes: int | None) -> Device:
        kind, index = self.device.type, self.device.index or 0
        return {"type": "device", "kind": kind, "index": index, "name": name, "total_bytes": total_bytes}


class MpsMeter(Meter):
    """The MPS allocator, which keeps no peak, so it is polled."""

    device = torch.device("mps")

    def poll(self, resident_bytes: int) -> None:
        super().poll(torch.mps.current_allocated_memory())

    def read(self) -> Reading:
        used = torch.mps.current_allocated_memory()
        peak, self._polled_bytes = max(self._polled_bytes, used), used
        return Reading(peak, used, torch.mps.driver_allocated_memory())

    def describe(self) -> Device:
        return self._record("Apple GPU", torch.mps.recommended_max_memory())


class CudaMeter(Meter):
    """CUDA's caching allocator, whose peaks are exact. It counts on the host, so reading it does not wait."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)

    def read(self) -> Reading:
        statistics = shared_peaks().read_and_reset(self.device.index)
        allocated = statistics["allocated_bytes"]["all"]
        return Reading(allocated["peak"], allocated["current"], statistics["reserved_bytes"]["all"]["peak"])

    def describe(self) -> Device:
        properties = torch.cuda.get_device_properties(self.device)
        return self._record(properties.name, properties.total_memory)


def meter_for(device: torch.device) -> Meter | None:
    """Return a meter for an accelerator, or None if the device has none of its own."""
    return CudaMeter(device) if device.type == "cuda" else MpsMeter() if device.type == "mps" else None
