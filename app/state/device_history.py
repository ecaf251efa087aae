"""Hours of memory readings for each GPU and its processes, in bounded memory."""

import heapq
from collections import Counter
from dataclasses import dataclass, field

from weighbridge.engine.api.events import DeviceMemory, MemorySample, ProcessMemory
from weighbridge.engine.api.results.watching import RamUse

MAX_BINS = 1024
_MAX_BIN_SECONDS = 128  # With `MAX_BINS`, this keeps a day and a half.
_MAX_PROCESSES = 8
Process = tuple[int, str]
"""A process's id and name."""


@dataclass(slots=True)
class Peaks:
    """The most that a device, and each of its largest processes, used in one span of time."""

    used_bytes: int = 0
    processes: Counter[Process] = field(default_factory=Counter)

    def include(self, other: "Peaks") -> None:
        self.used_bytes = max(self.used_bytes, other.used_bytes)
        self.processes |= other.processes
        if len(self.processes) > _MAX_PROCESSES:
            self.processes = Counter(dict(self.processes.most_common(_MAX_PROCESSES)))


class DeviceTrack:
    """One device's readings, as the peaks of equal spans of time. When there are too many spans, pairs are merged."""

    def __init__(self, reading: DeviceMemory) -> None:
        self.latest = reading
        self._bins: dict[int, Peaks] = {}
        self._bin_seconds = 1

    def add(self, at_seconds: float, reading: DeviceMemory) -> None:
        self.latest = reading
        processes = Counter({(each.pid, each.name): each.used_bytes or 0 for each in reading.processes})
        peaks = Peaks(reading.used_bytes or reading.reserved_bytes or 0, processes)
        self._bins.setdefault(int(at_seconds // self._bin_seconds), Peaks()).include(peaks)
        while len(self._bins) > MAX_BINS:
            self._thin()

    def peaks(self) -> list[tuple[float, Peaks]]:
        """Return each span's peaks, with the time at which it began."""
        return [(number * self._bin_seconds, peaks) for number, peaks in self._bins.items()]

    def main_processes(self, count: int) -> list[Process]:
        """Return the processes that use the most now and, if there is room, those that used the most earlier."""
        highest: Counter[Process] = Counter()
        for peaks in self._bins.values():
            for process, size_bytes in peaks.processes.items():
                highest[process] = max(highest[process], size_bytes)
        running = {(each.pid, each.name) for each in self.latest.processes}
        return sorted(heapq.nlargest(count, highest, key=lambda each: (each in running, highest[each])))

    def _thin(self) -> None:
        if self._bin_seconds == _MAX_BIN_SECONDS:
            del self._bins[next(iter(self._bins))]
            return
        narrow, self._bins = self._bins, {}
        self._bin_seconds *= 2
        for number, peaks in narrow.items():
            self._bins.setdefault(number // 2, Peaks()).include(peaks)


class DeviceHistory:
    """A track for each GPU by its label, and one for the machine's RAM. Times are the caller's, in seconds."""

    def __init__(self) -> None:
        self.gpus: dict[str, DeviceTrack] = {}
        self.ram: DeviceTrack | None = None

    def add_sample(self, at_seconds: float, sample: MemorySample) -> None:
        for reading in sample.devices:
            if reading.device != "cpu":  # That reading is of the engine's process alone.
                self.gpus.setdefault(reading.label, DeviceTrack(reading)).add(at_seconds, reading)

    def add_ram(self, at_seconds: float, use: RamUse) -> None:
        processes = tuple(ProcessMemory(each.pid, each.name, each.resident_bytes) for each in use.processes)
        reading = DeviceMemory("RAM", "no GPU was found", "cpu", use.used_bytes, use.total_bytes, processes=processes)
        self.ram = self.ram or DeviceTrack(reading)
        self.ram.add(at_seconds, reading)

    def tracks(self) -> list[DeviceTrack]:
        """Return every GPU's track or, if there is no GPU, that of RAM."""
        return list(self.gpus.values() or filter(None, [self.ram]))
