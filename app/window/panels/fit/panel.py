"""The Fit panel: will my training run fit in memory?"""

from pathlib import Path
from typing import Any

from PySide6.QtCore import QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QSizePolicy, QStackedWidget

from weighbridge.app.present import fit_inputs, sections
from weighbridge.app.present.blocks import Section
from weighbridge.app.present.fit_advice import Suggestion
from weighbridge.app.state.fit_settings import Settings
from weighbridge.app.state.measure import as_planned
from weighbridge.app.state.plan import PlanState
from weighbridge.app.storage.saved_results import SavedResults
from weighbridge.app.window.engine_client import JobHandle
from weighbridge.app.window.panels.common.panel import Panel, PanelContext
from weighbridge.app.window.widgets.buttons import on_enter
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.empty_page import EmptyPage
from weighbridge.app.window.widgets.layouts import as_widget, column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.events import Cancelled, Event, Failed, LengthTraced, PlanReady, VerdictReached
from weighbridge.engine.api.requests import Fit, Measure, ReadTrainingConfig
from weighbridge.engine.api.results.checkpoints import Inspection
from weighbridge.engine.api.results.training_config import TrainingConfig
from weighbridge.engine.util.hub_cache import repo_id

from .form import FitForm
from .measure_view import MeasureView
from .plan_tabs import PlanTabs
from .verdict_view import FitBar, PlanNotes

_TYPING_PAUSE_MS = 250
_FORM_CHARACTERS, _PROGRESS_CHARACTERS = 57, 46
_EXPLANATION = (
    "Open a model, type a Hub id, or drop a TRL, Axolotl or LLaMA-Factory config here.\n"
    "No weights are downloaded, and no GPU is used."
)
_NO_MODEL = "No run is planned yet.", "Enter a model in the form, or drop a training config on the window."
_RESTORED = "Your last settings are back, and have not been planned yet.", "Press Plan, or change a setting."


class FitPanel(Panel):
    """The panel that predicts whether a training run fits in memory.

    A change in the form starts a new plan as soon as the typing pauses. A form that was restored after a restart
    waits for the user instead.
    """

    name = "Fit"

    def __init__(self, context: PanelContext) -> None:
        super().__init__(context)
        self.state = PlanState()
        self.form, self.progress = FitForm(self.engine), ProgressView()
        self.verdict_bar, self.notes = FitBar(self.state), PlanNotes()
        self.measure = MeasureView(context, self._measure_request)
        self.tabs = PlanTabs(self.state, self.measure)
        self._config_job: JobHandle | None = None
        self._restored_texts: object = None
        self._applied: tuple[object, str] = (None, "")
        self._activity = "Planning…"
        self._typing_timer = QTimer(self, singleShot=True, interval=_TYPING_PAUSE_MS)
        self._typing_timer.timeout.connect(self._plan)
        self.form.changed.connect(self._typing_timer.start)
        self.form.tiled.toggled.connect(self._on_tiled_toggled)
        self.tabs.advice.applied.connect(self._apply)
        self.verdict_bar.plan_clicked.connect(self._plan_now)
        self.verdict_bar.remedy_clicked.connect(lambda: self._apply(self.state.remedy))
        self.verdict_bar.monitor_clicked.connect(lambda: context.monitor_requested.emit(self.state.planned))
        on_enter(self.form, self._plan_now)
        context.model_changed.connect(self._suggest_model)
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
            self._plan_now()

    def request(self) -> Fit | Measure:
        return self._measure_request() if self.measure.isVisible() else self.form.fit_request()

    def sections(self) -> list[Section]:
        return ([sections.plan(self.state.plan)] if self.state.plan else []) + self.measure.saved.sections()

    def saved_state(self) -> dict[str, Any]:
        return self.form.saved_state()

    def restore_state(self, saved: dict[str, Any]) -> None:
        self.form.restore_state(saved)
        self._restored_texts = self.form.saved_texts()
        self._show_verdict()

    def offer_training_config(self, path: str) -> bool:
        self._read_config(ReadTrainingConfig(path))
        return True

    def offer_fit_settings(self, settings: Settings) -> bool:
        self._restored_texts = None
        self.form.apply_run(settings)
        self._typing_timer.start()
        return True

    def use_dataset(self, path: str) -> None:
        self.form.show_values({"data": path})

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
        if not self._is_reading_config():  # Otherwise a plan of the old form would replace a refusal of the config.
            self._typing_timer.start()

    def _is_reading_config(self) -> bool:
        return self.progress.job is not None and self.progress.job is self._config_job

    def _suggest_model(self, model: Inspection | None) -> None:
        if model:
            was_waiting = self._is_as_restored()
            self.form.model.suggest(model.name if repo_id(Path(model.path)) else model.path)
            self._restored_texts = self.form.saved_texts() if was_waiting else None

    def _is_as_restored(self) -> bool:
        return self._restored_texts == self.form.saved_texts()

    def _apply(self, suggestion: Suggestion | None) -> None:
        if suggestion:
            self.form.tiled.setChecked(suggestion.tiled)
            self.form.apply_changes(suggestion.settings)
            self._applied = self.form.saved_state(), suggestion.summary
            self._plan()

    def _on_tiled_toggled(self, is_tiled: bool) -> None:
        self.state.is_tiled = is_tiled
        self._show_verdict()
        if self.state.plan:
            self.tabs.show_advice(self.state.plan)

    def _measure_request(self) -> Measure:
        request = self.form.measure_request()
        return as_planned(request, self.state.plan) if self.state.plan and self.state.is_current else request

    def _read_config(self, request: ReadTrainingConfig) -> None:
        self._config_job = job = self.engine.submit(request)
        self.state.begin(None)
        self._track(job, "Reading", f"Reading {fit_inputs.file_name(request.path)}…")
        job.done.connect(lambda config: self._apply_config(config, request.model))

    def _apply_config(self, config: TrainingConfig, reread_for: str | None) -> None:
        self.form.apply_config(config, reread_for)
        if not self.form.has_model():
            self.state.reject_settings(f"{fit_inputs.file_name(config.file)} names no model. Enter one in the form.")
            self._show_no_plan()
        self._plan_now()

    def _plan_now(self) -> None:
        """Plan without waiting for a pause in the typing, and even if the form has not changed."""
        if not self.form.has_model():
            self.form.model.setFocus()
        self._restored_texts = None
        self._plan(repeat=not self.progress.job)

    def _plan(self, *, repeat: bool = False) -> None:
        """Start a job that plans the form's settings, or that first reads the training config if necessary.

        Nothing starts while the panel is hidden, because the first plan has to import torch.
        """
        self._typing_timer.stop()
        self._show_verdict()
        if not (self.isVisible() and self.form.has_model()) or self._is_reading_config() or self._is_as_restored():
            return
        self._restored_texts = None
        settings, model = self.form.settings, self.form.model.text()
        if settings.needs_reading(model):
            self._read_config(ReadTrainingConfig(model))
        elif settings.config and settings.needs_rereading(model):
            self._read_config(ReadTrainingConfig(settings.config.file, model))
        else:
            self._submit_plan(repeat=repeat)

    def _submit_plan(self, *, repeat: bool) -> None:
        try:
            request = self.form.fit_request()
        except ValueError as error:
            self.progress.abandon()
            self.progress.hide()
            self.state.reject_settings(str(error))
            self._show_no_plan()
            return
        if request != self.state.request or repeat:
            self.state.begin(request)
            self._track(self.engine.submit(request), "Planning", "Planning…")

    def _track(self, job: JobHandle, heading: str, placeholder: str) -> None:
        self.progress.track(job, heading)
        self.progress.show()
        self._activity = placeholder
        self._show_results()
        job.ended.connect(self.progress.hide)
        job.ended.connect(self._show_verdict)
        job.received.connect(self._on_event)

    def _on_event(self, event: Event) -> None:
        self.state.add_event(event)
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
        waiting = (self._activity, "No weights are downloaded, and no GPU is used.")
        if not is_busy and (not has_model or self._is_as_restored()):
            waiting = _RESTORED if has_model else _NO_MODEL
        self.verdict_bar.show_state(waiting, can_plan=has_model and not is_busy)
        form_after_advice, advice = self._applied
        self.notes.show_state(self.state, advice if form_after_advice == self.form.saved_state() else "")
        self._top.setVisible(is_busy or bool(self.notes.toPlainText()))
