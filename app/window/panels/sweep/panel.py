"""The Kernels panel: which chunk size should I use?"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QWidget

from weighbridge.app.present import sweep_text, text
from weighbridge.app.present.blocks import Section
from weighbridge.app.state.sweep_record import CANCELLED, SweepRecord, advised, is_cut_short
from weighbridge.app.storage.saved_results import SavedResults
from weighbridge.app.window.engine_client import Engine
from weighbridge.app.window.panels.common.run_buttons import RunButtons
from weighbridge.app.window.widgets.basic import (
    Card,
    ElidedLabel,
    QuantityEdit,
    button,
    column,
    copy,
    holder,
    label,
    row,
    side_card,
)
from weighbridge.app.window.widgets.notice import Tell
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Sweep
from weighbridge.engine.api.results.sweep import SweepReport
from weighbridge.engine.util.units import format_size, parse_size

from .charts import SweepCharts
from .form import SweepForm


class KernelsPanel(QWidget):
    def __init__(self, engine: Engine, tell: Tell) -> None:
        super().__init__()
        self._engine, self._tell = engine, tell
        self.record = SweepRecord()
        self._take_latest: Callable[[], None] = lambda: None
        self._soon = QTimer(self, singleShot=True, interval=0)  # Points that come together are drawn once.
        self._soon.timeout.connect(lambda: self._take_latest())

        self.form, self.charts, self.progress = SweepForm(engine), SweepCharts(), ProgressView(parts=False)
        self.run_button, self.problem = button("Run sweep", self._run, "primary"), label(role="error", wrap=True)
        self.budget = QuantityEdit(parse_size)
        self.budget.setPlaceholderText("none")
        self.budget.setAccessibleName("Memory budget")
        self.budget.setFixedWidth(100)
        self.verdict, self.reason, self.measured = ElidedLabel("heading"), label(wrap=True), ElidedLabel("muted")
        self.code = label(role="code")
        self.code.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.copy_button, self.runs = button("Copy", self._copy), RunButtons("sweep")
        self._lay_out()

        self.form.submitted.connect(self.start)
        self.budget.textChanged.connect(self._advise)
        self.charts.budget_dragged.connect(lambda size_bytes: self.budget.setText(format_size(size_bytes)))
        self.runs.changed.connect(self._draw)
        self._draw()

    def _lay_out(self) -> None:
        side = side_card("Sweep", column(self.form, self.problem, None), self.progress, self.run_button, characters=38)
        self._snippet = holder(row((self.code, 1), self.copy_button))
        top = row((column(self.verdict, self.reason, spacing=2), 1), label("Budget"), self.budget)
        advice = Card(column(top, self._snippet, spacing=6))
        results = column(row((self.measured, 1), self.runs), (self.charts, 1), advice, spacing=8)
        self.setLayout(row(side, (results, 1), spacing=10))
        self.progress.hide()

    @property
    def report(self) -> SweepReport | None:
        return self.runs.comparison.shown.sweep if self.runs.comparison.shown else None

    def start(self) -> None:
        self.run_button.click()

    def request(self) -> Sweep:
        return self.form.request(self._budget_bytes())

    def sections(self) -> list[Section]:
        return self.runs.sections()

    def show_saved(self, name: str, run: SavedResults) -> None:
        if self.runs.comparison.shown is None and run.sweep:
            self.budget.setText(format_size(run.sweep.budget_bytes) if run.sweep.budget_bytes else "")
        self.runs.open(name, run)

    def _run(self) -> None:
        try:
            request = self.request()
        except ValueError as error:
            self.problem.setText(text.printable(str(error)))
            return
        self.problem.clear()
        job = self._engine.submit(request)
        self.progress.follow(job, "Sweeping")
        self.progress.show()
        self.run_button.setEnabled(False)
        record, command = SweepRecord(), self._engine.command_for(request)
        job.sweep_planned.connect(lambda plan: record.take(plan))
        job.point_measured.connect(lambda event: record.take(event))
        job.point_measured.connect(lambda _: self._soon.start())
        job.ended.connect(self._soon.stop)
        job.ended.connect(lambda: self._take_latest())
        self._take_latest = partial(self._take, record, command)
        job.ended.connect(lambda: self.run_button.setEnabled(True))
        earlier = self.record
        job.cancelled.connect(lambda: self._on_unfinished(record, earlier, command, CANCELLED))
        job.failed.connect(lambda finding: self._on_unfinished(record, earlier, command, finding))
        job.failed.connect(self._tell)

    def _take(self, record: SweepRecord, command: str, *findings: Finding) -> None:
        """The last sweep's results stay until this one has something to put in their place."""
        if report := record.report(*findings):
            is_new, self.record = record is not self.record, record
            self.runs.take(SavedResults(command, sweep=report), is_new=is_new)

    def _on_unfinished(self, record: SweepRecord, earlier: SweepRecord, command: str, why: Finding) -> None:
        """Go back to the last finished sweep, if there is one. What a failed sweep measured is laid over it."""
        if not (report := record.report(why)):
            return
        self.record = earlier  # Restoring draws from it.
        if not self.runs.restore():
            self.record = record
            self.runs.take(SavedResults(command, sweep=report), is_new=False)
        elif why is not CANCELLED:
            self.runs.open("Cut short", SavedResults(command, sweep=report))

    def _budget_bytes(self) -> int | None:
        """A saved budget is shown rounded, and stays exact until it is changed."""
        if self.report and self.report.budget_bytes and format_size(self.report.budget_bytes) == self.budget.text():
            return self.report.budget_bytes
        with suppress(ValueError):
            return self.budget.value()
        return None

    def _draw(self) -> None:
        comparison, report = self.runs.comparison, self.report
        planned = self.record.plan.chunks_tokens if self.record.plan and report and not comparison.name else ()
        overlays, title = {}, ""
        if report:
            for name, run in comparison.overlays.items():
                assert run.sweep
                unlike = sweep_text.differences(run.sweep.setup, report.setup)
                overlays[f"{name} ({unlike})" if unlike else name] = run.sweep
            cut_short = "Cut short" if is_cut_short(report) else ""
            title = ": ".join(filter(None, (comparison.name, cut_short, sweep_text.title(report.setup))))
        self.measured.setText(title)
        self.charts.show_runs(report, planned, overlays)
        self._advise()

    def _advise(self) -> None:
        comparison = self.runs.comparison
        self._snippet.setVisible(self.report is not None)
        if not (self.report and comparison.shown):
            self.verdict.setText("Run a sweep to find your chunk size")
            self.reason.setText("It measures a forward and backward pass, untiled and in chunks of each size.")
            return
        report = advised(self.report, self._budget_bytes())
        comparison.shown, advice = replace(comparison.shown, sweep=report), report.recommended
        self.charts.show_choice(report.budget_bytes, advice.chunk_tokens if advice else None)
        self.copy_button.setEnabled(advice is not None)
        self.code.setText(advice.python if advice else "")
        verdict, reason = sweep_text.verdict(report) if report.points else ("No chunk size measured yet", "")
        self.verdict.setText(verdict)
        self.reason.setText(reason)

    def _copy(self) -> None:
        assert self.report and self.report.recommended
        copy(f"{sweep_text.python_snippet(self.report.recommended)}\n")
