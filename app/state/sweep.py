"""A sweep over chunk sizes: the points of one job, and what the Kernels panel shows."""

from dataclasses import replace

from weighbridge.app.present import sweep_text
from weighbridge.app.storage.saved_results import SavedResults
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Cancelled, Done, Ending, Event, Failed, PointMeasured, SweepPlanned
from weighbridge.engine.api.findings import Finding, has_error
from weighbridge.engine.api.results.sweep import SweepPoint, SweepReport
from weighbridge.engine.sweep.recommend import recommend

from .checkpoint import Verdict
from .comparison import Comparison

CANCELLED = Finding(
    "warning", Code.SWEEP_CANCELLED, None, "The sweep was cancelled before it finished.", "Run the sweep again."
)
INCOMPLETE = "Incomplete"
"""The label of a sweep that failed or was cancelled."""


class SweepRecord:
    """The points of one sweep job, collected as they arrive, so that a failure or a cancel does not lose them."""

    def __init__(self) -> None:
        self.plan: SweepPlanned | None = None
        self.baseline: SweepPoint | None = None
        self.points: dict[int, SweepPoint] = {}

    def add_event(self, event: Event) -> None:
        """Record the sweep's plan or one of its points. Ignore any other event."""
        if isinstance(event, SweepPlanned):
            self.plan = event
        elif isinstance(event, PointMeasured):
            if event.point.chunk_tokens is None:
                self.baseline = event.point
            else:
                self.points[event.point.chunk_tokens] = event.point

    def partial_report(self, *findings: Finding) -> SweepReport | None:
        """Return a report of the points so far, or None if the untiled baseline has not been measured yet."""
        if not (self.plan and self.baseline):
            return None
        points = tuple(self.points[chunk_tokens] for chunk_tokens in sorted(self.points))
        return SweepReport(self.plan.setup, self.baseline, points, None, None, findings)


class SweepState:
    """What the Kernels panel shows: the latest sweep, its overlays, and the recommendation for a memory budget.

    `record` belongs to the latest job whose points are shown. `problem` is why the latest job could not start or did
    not finish.
    """

    def __init__(self) -> None:
        self.comparison = Comparison()
        self.record = SweepRecord()
        self.budget_bytes: int | None = None
        self._running = self._previous_record = self.record
        self._command = ""
        self.is_running = False
        self.problem: tuple[Verdict, str] | None = None

    @property
    def report(self) -> SweepReport | None:
        return self.comparison.shown.sweep if self.comparison.shown else None

    @property
    def planned_chunks_tokens(self) -> tuple[int, ...]:
        """The chunk sizes that the sweep shown was to measure. It is empty for a sweep from a file."""
        return self.record.plan.chunks_tokens if self.record.plan and self.report and not self.comparison.name else ()

    @property
    def title(self) -> str:
        if not (report := self.report):
            return ""
        status = INCOMPLETE if is_incomplete(report) else ""
        return ": ".join(filter(None, (self.comparison.name, status, sweep_text.title(report.setup))))

    @property
    def remarks(self) -> str:
        """The notes and warnings of a finished sweep, such as that offloading saved nothing on its device."""
        if not self.report or is_incomplete(self.report):
            return ""
        return " ".join(finding.message for finding in self.report.findings)

    def headline(self) -> tuple[Verdict, str] | None:
        """Return the panel's verdict and a line of detail, or None if nothing has been run or opened."""
        if self.is_running:
            plan, done = self._running.plan, len(self._running.points)
            sentence = (
                f"Sweeping: {done} of {len(plan.chunks_tokens)} chunk sizes are measured." if plan else "Sweeping…"
            )
            return ("note", sentence), sweep_text.title(plan.setup) if plan else "Starting torch on the engine."
        if self.problem or not self.report:
            return self.problem
        sentence = sweep_text.verdict(self.report)[0] if self.report.points else "No chunk size was measured."
        return ("ok" if self.report.recommended else "warning", sentence), self.title

    def overlays(self) -> dict[str, SweepReport]:
        """Return the overlaid sweeps by label. A label says how that sweep's settings differ from the main one's."""
        labelled = {}
        for name, results in self.comparison.overlays.items():
            if results.sweep and self.report:
                differences = sweep_text.differences(results.sweep.setup, self.report.setup)
                labelled[f"{name} ({differences})" if differences else name] = results.sweep
        return labelled

    def open(self, name: str, results: SavedResults) -> None:
        """Show a saved sweep with its own budget, or overlay it if a sweep is already shown."""
        if self.comparison.shown is None and results.sweep:
            self.budget_bytes = results.sweep.budget_bytes
        self.problem = None
        self.comparison.open(name, results)
        self._recommend()

    def set_budget(self, budget_bytes: int | None) -> None:
        self.budget_bytes, self.problem = budget_bytes, None
        self._recommend()

    def begin(self, command: str) -> None:
        """Start recording a new job. The sweep shown stays until that job has measured its baseline."""
        self._running, self._previous_record, self._command = SweepRecord(), self.record, command
        self.is_running, self.problem = True, None

    def add_event(self, event: Event) -> None:
        """Update the results with an event of the job that `begin` announced."""
        self._running.add_event(event)
        self.is_running = not isinstance(event, Ending)
        match event:
            case PointMeasured():
                self._show(self._running.partial_report())
            case Done(SweepReport() as report):
                self._show(report)
            case Failed(finding):
                self._end_early(finding)
                self.problem = ("error", f"The sweep failed. {finding.message}"), finding.remedy
            case Cancelled():
                self._end_early(CANCELLED)
                self.problem = None if self.report else (("note", CANCELLED.message), CANCELLED.remedy)

    def _show(self, report: SweepReport | None) -> None:
        if report is None:
            return
        is_worth_keeping = bool(self.comparison.name) or not (self.report and is_incomplete(self.report))
        is_first, self.record = self.record is not self._running, self._running
        results = SavedResults(self._command, sweep=report)
        self.comparison.show_measured(results, is_first=is_first, keep_previous=is_worth_keeping)
        self._recommend()

    def _end_early(self, cause: Finding) -> None:
        """Decide what to show when a sweep fails or is cancelled after measuring its baseline.

        The previous sweep is shown again, with the new points as an overlay unless the user cancelled. If there is no
        previous sweep, the new points stay as the main results.
        """
        if not (report := self._running.partial_report(cause)):
            return
        if not self.comparison.restore_previous():
            self._show(report)
            return
        self.record = self._previous_record
        if cause is not CANCELLED:
            self.comparison.open(INCOMPLETE, SavedResults(self._command, sweep=report))
        self._recommend()

    def _recommend(self) -> None:
        if (shown := self.comparison.shown) and shown.sweep:
            self.comparison.shown = replace(shown, sweep=with_recommendation(shown.sweep, self.budget_bytes))


def is_incomplete(report: SweepReport) -> bool:
    """Return whether the sweep failed or was cancelled before it had measured every point."""
    return has_error(report.findings) or any(finding.code is CANCELLED.code for finding in report.findings)


def with_recommendation(report: SweepReport, budget_bytes: int | None) -> SweepReport:
    """Return a copy of the report that has this memory budget, and the chunk size recommended for it."""
    setup = report.setup
    recommended = recommend(
        setup.kernel, report.baseline, report.points, budget_bytes, setup.auto_chunk_tokens, offload=setup.offload
    )
    return replace(report, budget_bytes=budget_bytes, recommended=recommended)
