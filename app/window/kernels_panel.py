"""The Kernels panel: which chunk size should I use?"""

from contextlib import suppress

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from ...engine.events import PointMeasured
from ...engine.requests import Sweep
from ...engine.results import SweepReport
from ...engine.units import format_size, parse_size
from .. import sweep_text, text
from ..reports import sections
from ..reports.blocks import Section
from ..saved_runs import SavedRun
from ..sweep_record import SweepRecord
from .bridge import Engine
from .findings_view import Tell
from .progress_view import ProgressView
from .run_buttons import RunButtons, unique
from .sweep_charts import SweepCharts
from .sweep_form import SweepForm
from .widgets import Card, ElidedLabel, QuantityEdit, button, column, copy, holder, label, row, side_card


class KernelsPanel(QWidget):
    def __init__(self, engine: Engine, tell: Tell) -> None:
        super().__init__()
        self._engine, self._tell, self._command = engine, tell, ""
        self.record = SweepRecord()
        self.report: SweepReport | None = None
        self.overlays: dict[str, SweepReport] = {}

        self.form, self.charts, self.progress = SweepForm(engine), SweepCharts(), ProgressView(parts=False)
        self.run_button, self.problem = button("Run sweep", self._run, "primary"), label(role="error", wrap=True)
        self.budget = QuantityEdit(parse_size)
        self.budget.setPlaceholderText("none")
        self.budget.setAccessibleName("Memory budget")
        self.budget.setFixedWidth(100)
        self.verdict, self.reason, self.measured = ElidedLabel("heading"), ElidedLabel(), ElidedLabel("muted")
        self.verdict.setText("Run a sweep to find your chunk size")
        self.reason.setText("It measures a forward and backward pass, untiled and in chunks of each size.")
        self.code = label(role="code")
        self.code.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.copy_button, self.runs = button("Copy", self._copy), RunButtons("sweep", self.saved_run)
        self._lay_out()

        self.form.submitted.connect(self.start)
        self.budget.textChanged.connect(self._advise)
        self.charts.budget_dragged.connect(lambda size_bytes: self.budget.setText(format_size(size_bytes)))
        self.runs.cleared.connect(self._clear_overlays)

    def _lay_out(self) -> None:
        side = side_card("Sweep", column(self.form, self.problem, None), self.progress, self.run_button, characters=38)
        self._snippet = holder(row((self.code, 1), self.copy_button))
        top = row((column(self.verdict, self.reason, spacing=2), 1), label("Budget"), self.budget)
        advice = Card(column(top, self._snippet, spacing=6))
        results = column(row((self.measured, 1), self.runs), (self.charts, 1), advice, spacing=8)
        self.setLayout(row(side, (results, 1), spacing=10))
        self.progress.hide()
        self._snippet.hide()

    def start(self) -> None:
        self.run_button.click()

    def request(self) -> Sweep:
        return self.form.request(self._budget_bytes())

    def sections(self) -> list[Section]:
        return [sections.sweep(each) for each in (self.report, *self.overlays.values()) if each]

    def saved_run(self) -> SavedRun | None:
        return SavedRun(self._command, sweep=self.report) if self.report and self.report.points else None

    def show_saved(self, name: str, run: SavedRun) -> None:
        """Over the sweep on show, if there is one."""
        assert run.sweep
        if self.report:
            if run.sweep not in self.overlays.values():
                self.overlays[unique(name, self.overlays)] = run.sweep
        else:
            self.record, self._command = SweepRecord.of(run.sweep), run.command
            self.measured.setText(f"{name}: {sweep_text.title(run.sweep.setup)}")
            self.budget.setText(format_size(run.sweep.budget_bytes) if run.sweep.budget_bytes else "")
        self._draw()

    def _clear_overlays(self) -> None:
        self.overlays = {}
        self._draw()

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
        job.point_measured.connect(lambda event: self._on_point(record, command, event))
        job.ended.connect(lambda: self.run_button.setEnabled(True))
        job.failed.connect(self._tell)

    def _on_point(self, record: SweepRecord, command: str, event: PointMeasured) -> None:
        """The last sweep's results stay until this one has something to put in their place."""
        if record is not self.record and record.plan:
            self.record, self._command = record, command
            self.measured.setText(sweep_text.title(record.plan.setup))
        record.take(event)
        self._draw()

    def _budget_bytes(self) -> int | None:
        with suppress(ValueError):
            return self.budget.value()
        return None

    def _draw(self) -> None:
        if self.record.plan:
            self.charts.show_runs(self.record.within(None), self.record.plan.chunks_tokens, self.overlays)
            self._advise()
        self.runs.follow(overlaid=bool(self.overlays))

    def _advise(self) -> None:
        self.report = report = self.record.within(self._budget_bytes())
        if report is None:
            return
        advice = report.recommended
        self.charts.show_choice(report.budget_bytes, advice.chunk_tokens if advice else None)
        self._snippet.show()
        self.copy_button.setEnabled(advice is not None)
        self.code.setText(advice.python if advice else "")
        verdict, reason = sweep_text.verdict(report) if report.points else ("No chunk size measured yet", "")
        self.verdict.setText(verdict)
        self.reason.setText(reason)

    def _copy(self) -> None:
        assert self.report and self.report.recommended
        copy(f"{sweep_text.python(self.report.recommended)}\n")
