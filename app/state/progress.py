"""The progress of one job: a heading, the rate and time left, and how far each shard has got."""

import time
from collections import deque
from collections.abc import Callable, Iterable

from weighbridge.engine.api import events
from weighbridge.engine.api.events import Activity, BytesDone, Event, ShardsPlanned
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.checkpoints import ShardInfo
from weighbridge.engine.util.units import format_size, plural

_RATE_WINDOW_SECONDS = 5.0
_MIN_RATE_SECONDS = 0.02
_PAST_TENSE: dict[Activity, str] = {
    "Downloading": "Downloaded",
    "Reading headers": "Listed",
    "Scanning": "Scanned",
    "Loading": "Loaded",
    "Verifying": "Verified",
    "Writing": "Wrote",
    "Measuring": "Measured",
    "Comparing": "Compared",
}


class JobProgress:
    """What a progress bar shows for one job. A job may make several passes over a checkpoint's shards.

    `fraction` is None while the amount of work is unknown. `shard_outcomes` has an entry, by index, for each shard that
    is finished: True if it was read without a fault.
    """

    def __init__(
        self, heading: str = "", shards: tuple[ShardInfo, ...] = (), clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.heading, self.detail = heading, ""
        self.fraction: float | None = None
        self._job_heading, self._clock = heading, clock
        self._pass: ShardsPlanned | None = None
        self._start_pass(shards)

    def add_event(self, event: Event) -> None:
        """Update the progress with one of the job's events. Ignore events that carry only results."""
        match event:
            case events.Status(text):
                if self._pass and len(self.shard_outcomes) == len(self._pass.shards):  # The job goes on after a pass.
                    self.heading, self.fraction = self._job_heading, None
                self.detail = text
            case events.ShardsPlanned():
                self._pass, self.fraction = event, 0
                self._start_pass(event.shards)
            case events.ShardStarted(index, count) if self._pass:
                self.heading = f"{self._pass.activity}: shard {index + 1} of {count}"
            case events.BytesDone():
                self._count_bytes(event)
            case events.ShardFinished(index, ok):
                self._finish_shard(index, ok=ok)
            case events.PointMeasured():
                self._pass, self.fraction = None, event.step / event.steps
            case events.StepsDone():
                self._pass, self.detail, self.fraction = None, event.text, event.step / event.steps
            case events.Done():
                self._finish()
            case events.Failed(finding):
                self._fail(finding)
            case events.Cancelled():
                self.heading, self.detail = "Cancelled", ""

    def mark_broken(self, broken: Iterable[ShardInfo]) -> None:
        """Mark these shards as failed, even if the job read them without a fault. Add any that are not yet listed."""
        indexes = {shard.file: index for index, shard in enumerate(self.shards)}
        for shard in broken:
            if shard.file not in indexes:
                indexes[shard.file] = len(self.shards)
                self.shards += (shard,)
                self.shard_fractions.append(0)
            self._finish_shard(indexes[shard.file], ok=False)

    def _start_pass(self, shards: tuple[ShardInfo, ...]) -> None:
        self.shards: tuple[ShardInfo, ...] = shards
        self.shard_fractions = [0.0] * len(shards)
        self.shard_outcomes: dict[int, bool] = {}
        self._total_bytes = sum(shard.size_bytes for shard in shards)
        self._started_seconds = self._clock()
        self._recent_counts = deque([(self._started_seconds, 0)])

    def _finish_shard(self, index: int, *, ok: bool) -> None:
        self.shard_fractions[index], self.shard_outcomes[index] = 1, ok

    def _count_bytes(self, event: BytesDone) -> None:
        now, done_bytes = self._clock(), event.overall_bytes
        self._recent_counts.append((now, done_bytes))
        while len(self._recent_counts) > 2 and now - self._recent_counts[0][0] > _RATE_WINDOW_SECONDS:
            self._recent_counts.popleft()
        then, earlier_bytes = self._recent_counts[0]
        self.detail = f"{format_size(done_bytes)} of {format_size(self._total_bytes)}"
        if now - then > _MIN_RATE_SECONDS and (rate := (done_bytes - earlier_bytes) / (now - then)) > 0:
            seconds_left = (self._total_bytes - done_bytes) / rate
            self.detail += f" · {format_size(rate)}/s · {_format_duration(seconds_left)} left"
        self.fraction = min(1, done_bytes / max(self._total_bytes, 1))
        self.shard_fractions[event.index] = min(1, event.shard_bytes / max(self.shards[event.index].size_bytes, 1))

    def _finish(self) -> None:
        self.fraction, elapsed = 1, _format_duration(self._clock() - self._started_seconds)
        if self._pass:
            self.heading = f"{_PAST_TENSE[self._pass.activity]} {plural(len(self._pass.shards), 'shard')}"
            self.detail = f"{format_size(self._total_bytes)} in {elapsed}"
        else:
            self.heading, self.detail = "Done", f"in {elapsed}"

    def _fail(self, finding: Finding) -> None:
        self.heading, self.detail = "Failed", ""
        path = "/" + (finding.file or "").replace("\\", "/")
        self.mark_broken([shard for shard in self.shards if path.endswith(f"/{shard.file}")])


def _format_duration(seconds: float) -> str:
    if seconds < 1:
        return "under 1 s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
