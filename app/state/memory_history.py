"""The last minute of memory readings, with its phases and peaks."""

from collections import deque

from weighbridge.engine.api.events import DeviceMemory, MemorySample, Peak, Phase

WINDOW_SECONDS = 60


class MemoryHistory:
    def __init__(self) -> None:
        self.samples: deque[MemorySample] = deque()
        self.phases: deque[Phase] = deque()
        self.peaks: deque[Peak] = deque()

    @property
    def now_seconds(self) -> float:
        return self.samples[-1].at_seconds

    def add_sample(self, sample: MemorySample) -> None:
        if self.samples and sample.at_seconds < self.now_seconds:  # Another machine's clock.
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
        """A long phase is reported again as it grows."""
        if self.phases and self.phases[-1].start_seconds == phase.start_seconds:
            self.phases.pop()
        self.phases.append(phase)

    def series(self, label: str) -> list[tuple[float, DeviceMemory]]:
        """One device's readings, each with its age as a negative number of seconds."""
        now = self.now_seconds
        return [(s.at_seconds - now, device) for s in self.samples for device in s.devices if device.label == label]
