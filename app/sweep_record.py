"""A sweep's points so far, which outlast a job that fails or is cancelled."""

from typing import Self

from ..engine.events import Event, PointMeasured, SweepPlanned
from ..engine.findings import Finding
from ..engine.recommend import recommend
from ..engine.results import SweepPoint, SweepReport


class SweepRecord:
    def __init__(self) -> None:
        self.plan: SweepPlanned | None = None
        self.baseline: SweepPoint | None = None
        self.points: dict[int, SweepPoint] = {}

    @classmethod
    def of(cls, report: SweepReport) -> Self:
        record = cls()
        record.baseline, record.points = report.baseline, {point.chunk_tokens or 0: point for point in report.points}
        record.plan = SweepPlanned(report.setup, tuple(record.points))
        return record

    def take(self, event: Event) -> None:
        if isinstance(event, SweepPlanned):
            self.plan = event
        elif isinstance(event, PointMeasured):
            if event.point.chunk_tokens is None:
                self.baseline = event.point
            else:
                self.points[event.point.chunk_tokens] = event.point

    def within(self, budget_bytes: int | None) -> SweepReport | None:
        if not (self.plan and self.baseline):
            return None
        points = tuple(self.points[chunk] for chunk in sorted(self.points))
        advice = recommend(self.plan.setup.kernel, self.baseline, points, budget_bytes)
        return SweepReport(self.plan.setup, self.baseline, points, budget_bytes, advice)

    def cut_short_by(self, finding: Finding) -> SweepReport | None:
        if not (self.plan and self.baseline):
            return None
        return SweepReport(self.plan.setup, self.baseline, tuple(self.points.values()), None, None, (finding,))
