"""The Fit panel: will my training step fit in memory?"""

from pathlib import Path

from PySide6.QtCore import QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QGraphicsOpacityEffect, QSizePolicy, QStackedWidget

from weighbridge.app.present import fit_text, sections
from weighbridge.app.present.blocks import Section
from weighbridge.app.present.text import escape_html
from weighbridge.app.state.plan import PlanState
from weighbridge.app.storage.saved_results import SavedResults
from weighbridge.app.window.panels.common.panel import Panel, PanelContext
from weighbridge.app.window.widgets.buttons import button, on_enter
from weighbridge.app.window.widgets.clipboard import copy_text
from weighbridge.app.window.widgets.containers import Card, side_card, tabs_of
from weighbridge.app.window.widgets.empty_page import EmptyPage
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.labels import code_view
from weighbridge.app.window.widgets.layouts import as_widget, column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.app.window.widgets.rich_text import severity_html, table_html
from weighbridge.engine.api.events import Cancelled, Event, Failed, LengthTraced, PlanReady
from weighbridge.engine.api.requests import Fit, Measure
from weighbridge.engine.api.results.checkpoints import Inspection
from weighbridge.engine.api.results.training import Plan
from weighbridge.engine.util.hub_cache import repo_id
from weighbridge.engine.util.units import format_size

from .form import FitForm
from .measure_view import MeasureView
from .plan_charts import BreakdownChart, LengthChart

_TYPING_PAUSE_MS = 250
_EXPLANATION = (
    "Open a model, or type a Hub id. Only its config is needed: no weights are downloaded, and no GPU is used."
)


class FitPanel(Panel):
    """The plan follows the form: a change starts a new job as soon as the typing pauses."""

    name = "Fit"

    def __init__(self, context: PanelContext) -> None:
        super().__init__(context)
        self.state = PlanState()
        self.charts: tuple[LengthChart, BreakdownChart] | None = None
        self.form, self.progress = FitForm(self.engine), ProgressView()
        self.verdict, self.figures = FindingsView(max_height=130), FindingsView(max_height=600)
        self.python = code_view("Python to paste")
        self.copy_button = button("Copy", lambda: copy_text(f"{self.python.toPlainText()}\n"))
        self.measure = MeasureView(context, self.form.measure_request)
        self._typing_timer = QTimer(self, singleShot=True, interval=_TYPING_PAUSE_MS)
        self._typing_timer.timeout.connect(self._plan)
        self.form.changed.connect(self._typing_timer.start)
        on_enter(self.form, self._plan_now)
        context.model_changed.connect(self._suggest_model)
        self._lay_out()

    def _lay_out(self) -> None:
        side = side_card("Training step", column(self.form, None), self.progress, width_characters=44)
        self._chart_row = row(spacing=10)
        self._plan_pages = {
            "Charts": as_widget(self._chart_row),
            "Figures": Card(column(self.figures)),
            "Python": Card(row((self.python, 1), column(self.copy_button, None))),
        }
        self.tabs = tabs_of("Views of the plan", self._plan_pages | {"Measure": self.measure})
        self._pages, top = QStackedWidget(), Card(column(self.verdict))
        top.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self._pages.addWidget(EmptyPage("Will my training step fit?", _EXPLANATION))
        self._pages.addWidget(as_widget(column(top, (self.tabs, 1), spacing=4)))
        self.setLayout(row(side, (self._pages, 1), spacing=10))
        self.progress.hide()

    def start(self) -> None:
        if self.measure.isVisible():
            self.measure.run_button.click()
        else:
            self._plan_now()

    def request(self) -> Fit | Measure:
        return self.form.measure_request() if self.measure.isVisible() else self.form.fit_request()

    def sections(self) -> list[Section]:
        return ([sections.plan(self.state.plan)] if self.state.plan else []) + self.measure.saved.sections()

    def offer_saved_results(self, name: str, results: SavedResults) -> bool:
        if results.sweep:
            return False
        if not self._pages.currentIndex():
            self.verdict.show_text(
                "Enter a model in the form to plan a step, or to measure one and compare it with this."
            )
            self._pages.setCurrentIndex(1)
        self.measure.state.comparison.open(name, results)
        self.measure.refresh()
        self.tabs.setCurrentIndex(self.tabs.count() - 1)
        return True

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._typing_timer.start()

    def _suggest_model(self, model: Inspection | None) -> None:
        if model:
            self.form.model.suggest(model.name if repo_id(Path(model.path)) else model.path)

    def _plan_now(self) -> None:
        """Plan without waiting for a pause in the typing, and even if the form has not changed."""
        if not self.form.has_model():
            self.form.model.setFocus()
        self._plan(repeat=not self.progress.job)

    def _plan(self, *, repeat: bool = False) -> None:
        """Start a job for the form's settings. A hidden panel waits, because the first plan has to import torch."""
        if not (self.isVisible() and self.form.has_model()):
            return
        try:
            request = self.form.fit_request()
        except ValueError as error:
            self.progress.abandon()
            self.progress.hide()
            self.state.reject_settings(str(error))
            self._show_no_plan()
            return
        if request == self.state.request and not repeat:
            return
        job = self.engine.submit(request)
        self.state.begin(request)
        self.progress.track(job, "Planning")
        self.progress.show()
        blank_lines = "<br>&nbsp;" * 2  # These keep the card as tall as a verdict, so that the charts do not jump.
        self.verdict.show_findings((), html=[severity_html("note", "Planning…") + blank_lines])
        self._fade_if_outdated()
        job.ended.connect(self.progress.hide)
        job.received.connect(self._on_event)

    def _on_event(self, event: Event) -> None:
        self.state.add_event(event)
        if isinstance(event, PlanReady):
            self._show_plan(event.plan)
        elif isinstance(event, LengthTraced) and self.state.plan and self.charts:
            self.charts[0].show_curves(self.state.plan, self.state.curves)
        elif isinstance(event, Failed | Cancelled) and not self.state.plan:
            self._show_no_plan()

    def _show_no_plan(self) -> None:
        self.verdict.show_findings(self.state.failures, verdict=self.state.verdict)
        self._fade_if_outdated()
        for chart in self.charts or ():
            chart.exclude_from_exports()

    def _fade_if_outdated(self) -> None:
        """Show the results, and fade and disable those of the plan while they are for earlier settings."""
        self._pages.setCurrentIndex(1)
        for page in self._plan_pages.values():
            page.setEnabled(self.state.is_current)
            fade = QGraphicsOpacityEffect(page)
            fade.setOpacity(0.3)
            fade.setEnabled(not self.state.is_current)
            page.setGraphicsEffect(fade)

    def _show_plan(self, plan: Plan) -> None:
        if self.charts is None:
            self.charts = LengthChart(), BreakdownChart()
            for chart, stretch in zip(self.charts, (3, 2), strict=True):
                self._chart_row.addWidget(chart, stretch)
        self.charts[0].show_curves(plan, self.state.curves)
        self.charts[1].show_plan(plan)
        self.verdict.show_findings(plan.findings, html=[_summary_html(plan)])
        title, table = escape_html(f"{plan.name}: {plan.description}"), table_html(fit_text.table(plan))
        self.figures.show_findings((), html=[title, table, escape_html(plan.evidence)])
        self.python.setPlainText(plan.advice.python if plan.advice else "")
        self.python.setPlaceholderText(
            "No settings fit in this budget." if plan.budget_bytes else "Enter a budget to get settings that fit in it."
        )
        self.copy_button.setEnabled(plan.advice is not None)
        self._fade_if_outdated()


def _summary_html(plan: Plan) -> str:
    """Return one line each for the stock and the tiled model, saying whether it fits, and a line of advice."""
    lines = []
    for name, footprint in zip(fit_text.VARIANT_NAMES, (plan.stock, plan.tiled), strict=True):
        needed = f"{name}: {format_size(footprint.needed_bytes)}"
        if footprint.fits is None:
            lines.append(severity_html("note", needed))
        else:
            verdict = severity_html("ok" if footprint.fits else "error", f"{needed}, {fit_text.margin(footprint)}.")
            lines.append(f"{verdict}&nbsp; Longest sequence: {fit_text.longest_sequence(footprint)}.")
    if plan.advice:
        lines.append(f"{plan.advice.words} The Python tab has the code.")
    return "<br>".join(lines)
