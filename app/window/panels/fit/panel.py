"""The Fit panel: will my training step fit?"""

from PySide6.QtCore import QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QGraphicsOpacityEffect, QSizePolicy, QStackedWidget, QWidget

from weighbridge.app.present import fit_text, sections
from weighbridge.app.present.blocks import Section
from weighbridge.app.present.text import escape_html
from weighbridge.app.storage.saved_results import SavedResults
from weighbridge.app.window.engine_client import Engine
from weighbridge.app.window.widgets.basic import (
    Card,
    button,
    code_view,
    column,
    copy,
    holder,
    on_enter,
    row,
    side_card,
    tabbed,
)
from weighbridge.app.window.widgets.empty_page import EmptyPage
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.app.window.widgets.rich_text import as_table, heading
from weighbridge.engine.api.events import LengthTraced, PlanReady
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Fit, Measure
from weighbridge.engine.api.results.training import Plan
from weighbridge.engine.util.units import format_size

from .charts import BreakdownChart, LengthChart
from .form import FitForm
from .measure_view import MeasureView

_SETTLE_MS = 250


class FitPanel(QWidget):
    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._engine = engine
        self._asked: Fit | None = None
        self.plan: Plan | None = None
        self._is_current = False
        self.curves: dict[bool, dict[int, int]] = {}
        self._charts: tuple[LengthChart, BreakdownChart] | None = None
        self.form, self.progress = FitForm(), ProgressView(parts=False)
        self.verdict, self.figures = FindingsView(most_height=130), FindingsView(most_height=600)
        self.python = code_view("Python to paste")
        self.copy_button = button("Copy", lambda: copy(f"{self.python.toPlainText()}\n"))
        self.measure = MeasureView(engine, self.form.step)
        self._settle = QTimer(self, singleShot=True, interval=_SETTLE_MS)
        self._settle.timeout.connect(self._plan)
        self.form.changed.connect(self._settle.start)
        on_enter(self.form, self._plan_now)
        self._lay_out()

    def _lay_out(self) -> None:
        side = side_card("Training step", column(self.form, None), self.progress, characters=44)
        self._chart_row = row(spacing=10)
        pages = {
            "Charts": holder(self._chart_row),
            "Figures": Card(column(self.figures)),
            "Python": Card(row((self.python, 1), column(self.copy_button, None))),
            "Measure": self.measure,
        }
        self._plan_pages = list(pages.values())[:-1]
        self.tabs = tabbed("Views of the plan", pages)
        self._pages, top = QStackedWidget(), Card(column(self.verdict))
        top.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        explanation = (
            "Open a model, or type a Hub id. Its config is enough: no weights are fetched, and you need no GPU."
        )
        self._pages.addWidget(EmptyPage("Will my training step fit?", explanation))
        self._pages.addWidget(holder(column(top, (self.tabs, 1), spacing=4)))
        self.setLayout(row(side, (self._pages, 1), spacing=10))
        self.progress.hide()

    def start(self) -> None:
        if self.measure.isVisible():
            self.measure.run_button.click()
        else:
            self._plan_now()

    def _plan_now(self) -> None:
        """Plan without waiting for the form to settle, and even if it has not changed."""
        if not self.form.model.text().strip():
            self.form.model.setFocus()
        if not self.progress.job:
            self._asked = None
        self._plan()

    def request(self) -> Fit | Measure:
        return self.measure.request() if self.measure.isVisible() else self.form.request()

    def sections(self) -> list[Section]:
        planned = [sections.plan(self.plan)] if self.plan else []
        return planned + self.measure.runs.sections()

    def show_saved(self, name: str, run: SavedResults) -> None:
        if not self._pages.currentIndex():
            self.verdict.say("Give a model at the left, to plan a step and to measure it beside this one.")
            self._pages.setCurrentIndex(1)
        self.measure.runs.open(name, run)
        self.tabs.setCurrentIndex(self.tabs.count() - 1)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._settle.start()

    def _plan(self) -> None:
        """Not while it is hidden: the first plan has the engine import torch."""
        if not (self.isVisible() and self.form.model.text().strip()):
            return
        try:
            request = self.form.request()
        except ValueError as error:
            self.progress.abandon()
            self.progress.hide()
            self._stop(verdict=("error", str(error)))
            return
        if request == self._asked:
            return
        self._asked, job = request, self._engine.submit(request)
        self.progress.follow(job, "Planning")
        self.progress.show()
        self.verdict.show_findings((), html=[heading("note", "Planning…") + "<br>&nbsp;" * 2])  # As tall as a verdict.
        self._pages.setCurrentIndex(1)
        self._set_current(False)
        job.planned.connect(self._on_plan)
        job.length_traced.connect(self._on_length)
        job.ended.connect(self.progress.hide)
        job.failed.connect(self._stop)
        job.cancelled.connect(self._on_cancelled)

    def _on_cancelled(self) -> None:
        """Keep a plan that has arrived: only the rest of its curve is missing."""
        if not self._is_current:
            self._stop(verdict=("note", "Cancelled. Press Enter in the form, or change a setting, to plan again."))

    def _stop(self, *findings: Finding, verdict: tuple[str, str] | None = None) -> None:
        self._asked = self.plan = None
        self.verdict.show_findings(findings, verdict=verdict)
        self._pages.setCurrentIndex(1)
        self._set_current(False)
        for chart in self._charts or ():
            chart.forget()

    def _set_current(self, is_current: bool) -> None:
        self._is_current = is_current
        for page in self._plan_pages:
            page.setEnabled(is_current)
            fade = QGraphicsOpacityEffect(page)
            fade.setOpacity(0.3)
            fade.setEnabled(not is_current)
            page.setGraphicsEffect(fade)

    def _on_plan(self, event: PlanReady) -> None:
        self.plan = plan = event.plan
        if self._charts is None:
            self._charts = LengthChart(), BreakdownChart()
            for chart, stretch in zip(self._charts, (3, 2), strict=True):
                self._chart_row.addWidget(chart, stretch)
        self.curves = {False: {plan.tokens: plan.stock.needed_bytes}, True: {plan.tokens: plan.tiled.needed_bytes}}
        self._charts[0].show_curves(plan, self.curves)
        self._charts[1].show_plan(plan)
        self.verdict.show_findings(plan.findings, html=[_summary(plan)])
        table = as_table(fit_text.table(plan))
        self.figures.show_findings(
            (), html=[escape_html(f"{plan.name}: {plan.description}"), table, escape_html(plan.evidence)]
        )
        self.python.setPlainText(plan.advice.python if plan.advice else "")
        self.python.setPlaceholderText(
            "No settings fit." if plan.budget_bytes else "Give a budget, for what fits in it."
        )
        self.copy_button.setEnabled(plan.advice is not None)
        self._pages.setCurrentIndex(1)
        self._set_current(True)

    def _on_length(self, event: LengthTraced) -> None:
        assert self.plan and self._charts
        self.curves[event.tiled][event.tokens] = event.needed_bytes
        self._charts[0].show_curves(self.plan, self.curves)


def _summary(plan: Plan) -> str:
    lines = []
    for name, footprint in (("Stock", plan.stock), ("After patch", plan.tiled)):
        words = f"{name}: {format_size(footprint.needed_bytes)}"
        if footprint.fits is None:
            lines.append(heading("note", words))
        else:
            verdict = heading("ok" if footprint.fits else "error", f"{words}, {fit_text.margin(footprint)}.")
            lines.append(f"{verdict}&nbsp; Longest sequence: {fit_text.longest_sequence(footprint)}.")
    return "<br>".join([*lines, *([f"{plan.advice.words} The Python tab has that."] if plan.advice else [])])
