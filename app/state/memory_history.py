"""The last minute of memory readings, with the phases of work and the allocator's peaks in that time."""

from collections import deque

from weighbridge.engine.api.events import DeviceMemory, MemorySample, Peak, Phase

WINDOW_SECONDS = 60


class MemoryHistory:
    """What the memory strip draws. Times are on the worker's clock."""

    def __init__(self) -> None:
        self.samples: deque[MemorySample] = deque()
        self.phases: deque[Phase] = deque()
        self.peaks: deque[Peak] = deque()

    @property
    def now_seconds(self) -> float:
        return self.samples[-1].at_seconds

    def add_sample(self, sample: MemorySample) -> None:
        """Add a reading, and drop everything that is more than `WINDOW_SECONDS` older."""
        if self.samples and sample.at_seconds < self.now_seconds:  # The engine is now on another machine.
            for each in (self.samples, self.phases, self.peaks):
                each.clear()
        self.samples.append(sample)
        oldest = sample.at_seconds - WINDOW_SECONDS
        while self.samples[0].at_seconds < oldest:
            self.samples.popleft()
        while self.phases and self.phases[0].end_seconds < oldest:
            self.phases.popleft()
        while self.peaks and self.peaks[0].at_seconds < oldest:
            self.peaks.popleft()

    def add_phase(self, phase: Phase) -> None:
        """Add a phase of work. A long phase is reported repeatedly as it grows, and each report replaces the last."""
        if self.phases and self.phases[-1].start_seconds == phase.start_seconds:
            self.phases.pop()
        self.phases.append(phase)

    def series(self, label: str) -> list[tuple[float, DeviceMemory]]:
        """Return the readings of the device with this label, each with its age as a negative number of seconds."""
        now = self.now_seconds
        return [(s.at_seconds - now, device) for s in self.samples for device in s.devices if device.label == label]
