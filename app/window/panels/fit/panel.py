"""The Fit panel: will my training run fit in memory?"""

from typing import Any

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QSizePolicy, QStackedWidget

from weighbridge.app.present import sections
from weighbridge.app.present.blocks import Section
from weighbridge.app.present.fit_advice import Suggestion
from weighbridge.app.state.fit_settings import Settings
from weighbridge.app.state.measure import as_planned
from weighbridge.app.state.plan import PlanState
from weighbridge.app.storage.saved_results import SavedResults
from weighbridge.app.window.panels.common.panel import Panel, PanelContext
from weighbridge.app.window.widgets.buttons import on_enter
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.empty_page import EmptyPage
from weighbridge.app.window.widgets.layouts import as_widget, column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.events import Cancelled, Event, Failed, LengthTraced, PlanReady, VerdictReached
from weighbridge.engine.api.requests import Fit, Measure, ReadTrainingConfig

from .form import FitForm
from .measure_view import MeasureView
from .plan_jobs import PlanJobs
from .plan_tabs import PlanTabs
from .verdict_view import FitBar, PlanNotes

_FORM_CHARACTERS, _PROGRESS_CHARACTERS = 57, 46
_EXPLANATION = (
    "Open a model, type a Hub id, or drop a TRL, Axolotl or LLaMA-Factory config here.\n"
    "No weights are downloaded, and no GPU is used."
)
_NO_MODEL = "No run is planned yet.", "Enter a model in the form, or drop a training config on the window."
_NO_MODEL_FOR_RUN = "Only the GPU's memory is known of this run.", "Enter its model and settings, or drop its config."
_RESTORED = "Your last settings are back, and have not been planned yet.", "Press Plan, or change a setting."


class FitPanel(Panel):
    """The panel that predicts whether a training run fits in memory."""

    name = "Fit"

    def __init__(self, context: PanelContext) -> None:
        super().__init__(context)
        self.state = PlanState()
        self.form, self.progress = FitForm(self.engine), ProgressView()
        self.verdict_bar, self.notes = FitBar(self.state), PlanNotes()
        self.measure = MeasureView(context, self._measure_request)
        self.tabs = PlanTabs(self.state, self.measure)
        self._no_model = _NO_MODEL
        self._applied: tuple[object, str] = (None, "")
        self._jobs = PlanJobs(self.engine, self.state, self.form, self.progress)
        self._jobs.started.connect(self._show_results)
        self._jobs.started.connect(self.tabs.prepare_charts)
        self._jobs.rejected.connect(self._show_no_plan)
        self._jobs.changed.connect(self._show_verdict)
        self._jobs.received.connect(self._on_event)
        self.form.tiled.toggled.connect(self._on_tiled_toggled)
        self.tabs.advice.applied.connect(self._apply)
        self.verdict_bar.plan_clicked.connect(self._jobs.plan_now)
        self.verdict_bar.remedy_clicked.connect(lambda: self._apply(self.state.remedy))
        self.verdict_bar.monitor_clicked.connect(self._monitor)
        on_enter(self.form, self._jobs.plan_now)
        context.model_changed.connect(self._jobs.suggest_model)
        context.model_restored.connect(self._jobs.suggest_restored_model)
        self._lay_out()
        self._show_verdict()

    def _lay_out(self) -> None:
        character_width = self.fontMetrics().averageCharWidth()
        side = Card(column(self.form))
        side.setFixedWidth(_FORM_CHARACTERS * character_width)
        self.progress.setFixedWidth(_PROGRESS_CHARACTERS * character_width)
        self._pages, self._top = QStackedWidget(), Card(row((self.notes, 1), column(self.progress, None), spacing=16))
        self._top.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self._pages.addWidget(EmptyPage("Will my training run fit?", _EXPLANATION))
        self._pages.addWidget(as_widget(column(self._top, (self.tabs, 1), spacing=4)))
        self.setLayout(column(self.verdict_bar, (row(side, (self._pages, 1), spacing=10), 1)))
        self.progress.hide()

    def start(self) -> None:
        if self.measure.isVisible():
            self.measure.run_button.click()
        else:
            self._jobs.plan_now()

    def request(self) -> Fit | Measure:
        return self._measure_request() if self.measure.isVisible() else self.form.fit_request()

    def sections(self) -> list[Section]:
        return ([sections.plan(self.state.plan)] if self.state.plan else []) + self.measure.saved.sections()

    def saved_state(self) -> dict[str, Any]:
        return self.form.saved_state()

    def restore_state(self, saved: dict[str, Any]) -> None:
        self._jobs.restore_form(saved)

    def offer_training_config(self, path: str) -> bool:
        self._jobs.read_config(ReadTrainingConfig(path))
        return True

    def offer_fit_settings(self, settings: Settings) -> bool:
        self._no_model = _NO_MODEL_FOR_RUN
        self.form.apply_run(settings)
        self._show_verdict()
        self._jobs.plan_soon(is_asked=True)
        return True

    def use_dataset(self, path: str) -> None:
        self.form.show_values({"data": path})
        self._jobs.plan_soon(is_asked=True)

    def offer_saved_results(self, name: str, results: SavedResults) -> bool:
        if results.sweep:
            return False
        self._pages.setCurrentIndex(1)
        self.measure.state.comparison.open(name, results)
        self.measure.refresh()
        self.tabs.show_page(self.measure)
        return True

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._jobs.plan_soon(is_asked=False)

    def _apply(self, suggestion: Suggestion | None) -> None:
        if suggestion:
            self.form.tiled.setChecked(suggestion.tiled)
            self.form.apply_changes(suggestion.settings)
            self._applied = self.form.saved_state(), suggestion.summary
            self._jobs.plan()

    def _monitor(self) -> None:
        """Go on to the Monitor panel. The engine runs one job at a time, so a search would keep it from following."""
        if self.state.is_searching and self.progress.job:
            self.progress.job.cancel()
        self.context.monitor_requested.emit(self.state.planned)

    def _on_tiled_toggled(self, is_tiled: bool) -> None:
        self.state.is_tiled = is_tiled
        self._show_verdict()
        if self.state.plan:
            self.tabs.show_advice(self.state.plan)

    def _measure_request(self) -> Measure:
        request = self.form.measure_request()
        return as_planned(request, self.state.plan) if self.state.plan and self.state.is_current else request

    def _on_event(self, event: Event) -> None:
        match event:
            case VerdictReached(plan) | PlanReady(plan):
                self.tabs.show_plan(plan)
                self._show_results()
            case LengthTraced():
                self.tabs.show_curves()
            case Failed() | Cancelled() if self.state.plan:
                self._show_verdict()
                self.tabs.show_advice(self.state.plan)
            case Failed() | Cancelled():
                self._show_no_plan()

    def _show_no_plan(self) -> None:
        self.tabs.exclude_from_exports()
        self._show_results()

    def _show_results(self) -> None:
        self._pages.setCurrentIndex(1)
        self.tabs.fade_if_outdated()
        self._show_verdict()

    def _show_verdict(self) -> None:
        is_busy, has_model = bool(self.progress.job), self.form.has_model()
        waiting = (self._jobs.activity, "No weights are downloaded, and no GPU is used.")
        if not is_busy and (not has_model or self._jobs.is_as_restored):
            waiting = _RESTORED if has_model else self._no_model
        self.verdict_bar.show_state(waiting, can_plan=has_model and not is_busy)
        form_after_advice, advice = self._applied
        self.notes.show_state(self.state, advice if form_after_advice == self.form.saved_state() else "")
        self._top.setVisible(is_busy or bool(self.notes.toPlainText()))
