"""A sweep's points so far, which outlast a job that fails or is cancelled."""

from dataclasses import replace

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Event, PointMeasured, SweepPlanned
from weighbridge.engine.api.findings import Finding, has_error
from weighbridge.engine.api.results.sweep import SweepPoint, SweepReport
from weighbridge.engine.sweep.recommend import recommend

CANCELLED = Finding("warning", Code.SWEEP_CANCELLED, None, "The sweep was cancelled before its end.", "Run it again.")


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

    def report(self, *findings: Finding) -> SweepReport | None:
        if not (self.plan and self.baseline):
            return None
        points = tuple(self.points[chunk] for chunk in sorted(self.points))
        return SweepReport(self.plan.setup, self.baseline, points, None, None, findings)


def is_cut_short(report: SweepReport) -> bool:
    return has_error(report.findings) or CANCELLED in report.findings


def advised(report: SweepReport, budget_bytes: int | None) -> SweepReport:
    setup = report.setup
    advice = recommend(setup.kernel, report.baseline, report.points, budget_bytes, setup.auto_chunk_tokens)
    return replace(report, budget_bytes=budget_bytes, recommended=advice)
