"""A sweep's points so far, which outlast a job that fails or is cancelled."""

from ..engine.events import Event, PointMeasured, SweepPlanned
from ..engine.findings import Finding
from ..engine.results import SweepPoint, SweepReport


class SweepRecord:
    def __init__(self) -> None:
        self.plan: SweepPlanned | None = None
        self.baseline: SweepPoint | None = None
        self.points: dict[int, SweepPoint] = {}

    def take(self, event: Event) -> None:
        if isinstance(event, SweepPlanned):
            self.plan = event
        elif isinstance(event, PointMeasured):
            if event.point.chunk_tokens is None:
                self.baseline = event.point
            else:
                self.points[event.point.chunk_tokens] = event.point

    def cut_short_by(self, finding: Finding) -> SweepReport | None:
        if not (self.plan and self.baseline):
            return None
        return SweepReport(self.plan.setup, self.baseline, tuple(self.points.values()), None, None, (finding,))
