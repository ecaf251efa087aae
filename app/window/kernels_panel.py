"""The Kernels panel: which chunk size should I use?"""

from contextlib import suppress

from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QScrollArea, QWidget

from ...engine.events import PointMeasured
from ...engine.recommend import IMPORT_LINE, recommend, why_none
from ...engine.results import Recommendation
from ...engine.units import format_size, parse_size, plural
from .. import text
from ..sweep_record import SweepRecord
from .bridge import Engine
from .findings_view import Tell
from .progress_view import ProgressView
from .sweep_charts import SweepCharts
from .sweep_form import SweepForm
from .widgets import Card, ElidedLabel, QuantityEdit, button, column, holder, label, row


class KernelsPanel(QWidget):
    def __init__(self, engine: Engine, tell: Tell) -> None:
        super().__init__()
        self._engine, self._tell = engine, tell
        self.record = SweepRecord()
        self.advice: Recommendation | None = None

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
        self.copy_button = button("Copy", self._copy)
        self._lay_out()

        self.form.submitted.connect(self.run_button.click)
        self.budget.textChanged.connect(self._advise)
        self.charts.budget_dragged.connect(lambda size_bytes: self.budget.setText(format_size(size_bytes)))

    def _lay_out(self) -> None:
        scroller = QScrollArea(widgetResizable=True)
        scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        scroller.setWidget(holder(column(self.form, self.problem, None)))
        side = Card(column(label("Sweep", "heading"), (scroller, 1), self.progress, self.run_button, spacing=6))
        side.setFixedWidth(38 * self.fontMetrics().averageCharWidth() + 36)
        self._snippet = holder(row((self.code, 1), self.copy_button))
        top = row((column(self.verdict, self.reason, spacing=2), 1), label("Budget"), self.budget)
        results = column(self.measured, (self.charts, 1), Card(column(top, self._snippet, spacing=6)), spacing=8)
        self.setLayout(row(side, (results, 1), spacing=10))
        for widget in (self.progress, self._snippet, self.measured):
            widget.hide()

    def _run(self) -> None:
        try:
            request = self.form.request()
        except ValueError as error:
            self.problem.setText(text.printable(str(error)))
            return
        self.problem.clear()
        job = self._engine.submit(request)
        self.progress.follow(job, "Sweeping")
        self.progress.show()
        self.run_button.setEnabled(False)
        record = SweepRecord()
        job.sweep_planned.connect(lambda plan: record.take(plan))
        job.point_measured.connect(lambda event: self._on_point(record, event))
        job.ended.connect(lambda: self.run_button.setEnabled(True))
        job.failed.connect(self._tell)

    def _on_point(self, record: SweepRecord, event: PointMeasured) -> None:
        """The last sweep's results stay until this one has something to put in their place."""
        if record is not self.record and record.plan:
            self.record = record
            self.charts.plan(record.plan)
            self.measured.setText(text.sweep_title(record.plan.setup))
            self.measured.show()
        record.take(event)
        self.charts.show_points(record.baseline, list(record.points.values()))
        self._advise()

    def _advise(self) -> None:
        plan, baseline, points = self.record.plan, self.record.baseline, self.record.points
        if plan is None or baseline is None:
            return
        budget_bytes = None
        with suppress(ValueError):
            budget_bytes = self.budget.value()
        self.advice = advice = recommend(plan.setup.kernel, baseline, points.values(), budget_bytes)
        self.charts.show_choice(budget_bytes, advice.chunk_tokens if advice else None)
        self._snippet.show()
        self.copy_button.setEnabled(advice is not None)
        self.code.setText(advice.python if advice else "")
        if advice:
            comparison = text.against_untiled(points[advice.chunk_tokens], baseline)
            self.verdict.setText(f"Use chunks of {plural(advice.chunk_tokens, 'token')}: {comparison}")
            self.reason.setText(advice.reason)
        else:
            self.verdict.setText("No chunk size to recommend" if points else "No chunk size measured yet")
            self.reason.setText(why_none(baseline, budget_bytes) if points else "")

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(f"{IMPORT_LINE}\n\n{self.code.text()}\n")
