"""Decides when the Fit form is planned, and runs the jobs that do it."""

from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, QTimer, Signal

from weighbridge.app.present import fit_inputs
from weighbridge.app.state.plan import PlanState
from weighbridge.app.window.engine_client import EngineClient, JobHandle
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.events import Event
from weighbridge.engine.api.requests import ReadTrainingConfig
from weighbridge.engine.api.results.checkpoints import Inspection
from weighbridge.engine.api.results.training_config import TrainingConfig
from weighbridge.engine.util.hub_cache import repo_id

from .form import FitForm

_TYPING_PAUSE_MS = 250


class PlanJobs(QObject):
    """Keeps `state` up to date with `form`, one job at a time. `activity` says what the latest job is doing.

    A change in the form starts a new plan as soon as the typing pauses. A form that was restored after a restart
    waits for the user instead, and so does a hidden one, because the first plan has to import torch.
    """

    started, rejected = Signal(), Signal()
    """A job has started; or none could, because the settings are invalid."""
    changed = Signal()
    """A job has ended, or the form may have stopped or started waiting for the user."""
    received = Signal(object)
    """Carries each event of a job, once `state` has taken it in."""

    def __init__(self, engine: EngineClient, state: PlanState, form: FitForm, progress: ProgressView) -> None:
        super().__init__(form)
        self._engine, self._state, self._form, self._progress = engine, state, form, progress
        self.activity = "Planning…"
        self._config_job: JobHandle | None = None
        self._restored_texts: object = None
        self._typing_timer = QTimer(self, singleShot=True, interval=_TYPING_PAUSE_MS)
        self._typing_timer.timeout.connect(self.plan)
        form.changed.connect(self._typing_timer.start)

    @property
    def is_as_restored(self) -> bool:
        return self._restored_texts == self._form.saved_texts()

    def restore_form(self, saved: dict[str, Any]) -> None:
        self._form.restore_state(saved)
        self._restored_texts = self._form.saved_texts()
        self.changed.emit()

    def suggest_model(self, model: Inspection | None) -> None:
        """Fill in the open model, unless the user chose another."""
        if model:
            self._form.model.suggest(model.name if repo_id(Path(model.path)) else model.path)

    def suggest_restored_model(self, model: Inspection) -> None:
        """Fill in the model that a restart has opened again, without starting a plan."""
        was_waiting = self.is_as_restored or not self._form.has_model()
        self.suggest_model(model)
        if was_waiting:
            self._restored_texts = self._form.saved_texts()

    def plan_soon(self, *, is_asked: bool) -> None:
        """Plan after the usual pause. Unless the user asked for the plan, a restored form goes on waiting."""
        if is_asked:
            self._restored_texts = None
        if not self._is_reading_config():  # Otherwise a plan of the old form would replace a refusal of the config.
            self._typing_timer.start()

    def plan_now(self) -> None:
        """Plan without waiting for a pause in the typing, and even if the form has not changed."""
        if not self._form.has_model():
            self._form.model.setFocus()
        self._restored_texts = None
        self.plan(repeat=not self._progress.job)

    def plan(self, *, repeat: bool = False) -> None:
        """Start a job that plans the form's settings, or that first reads the training config if necessary."""
        self._typing_timer.stop()
        self.changed.emit()
        if not (self._form.isVisible() and self._form.has_model()) or self._is_reading_config() or self.is_as_restored:
            return
        self._restored_texts = None
        settings, model = self._form.settings, self._form.model.text()
        if settings.needs_reading(model):
            self.read_config(ReadTrainingConfig(model))
        elif settings.config and settings.needs_rereading(model):
            self.read_config(ReadTrainingConfig(settings.config.file, model))
        else:
            self._submit_plan(repeat=repeat)

    def read_config(self, request: ReadTrainingConfig) -> None:
        """Fill the form from a training config, and then plan it."""
        self._config_job = job = self._engine.submit(request)
        self._state.begin(None)
        self._track(job, "Reading", f"Reading {fit_inputs.file_name(request.path)}…")
        job.done.connect(lambda config: self._apply_config(config, request.model))

    def _is_reading_config(self) -> bool:
        return self._progress.job is not None and self._progress.job is self._config_job

    def _apply_config(self, config: TrainingConfig, reread_for: str | None) -> None:
        self._form.apply_config(config, reread_for)
        if not self._form.has_model():
            self._reject(f"{fit_inputs.file_name(config.file)} names no model. Enter one in the form.")
        self.plan_now()

    def _submit_plan(self, *, repeat: bool) -> None:
        try:
            request = self._form.fit_request()
        except ValueError as error:
            self._reject(str(error))
            return
        if request != self._state.request or repeat:
            self._state.begin(request)
            self._track(self._engine.submit(request), "Planning", "Planning…")

    def _reject(self, problem: str) -> None:
        self._progress.abandon()
        self._progress.hide()
        self._state.reject_settings(problem)
        self.rejected.emit()

    def _track(self, job: JobHandle, heading: str, activity: str) -> None:
        self._progress.track(job, heading)
        self._progress.show()
        self.activity = activity
        self.started.emit()
        job.ended.connect(self._progress.hide)
        job.ended.connect(self.changed)
        job.received.connect(self._on_event)

    def _on_event(self, event: Event) -> None:
        self._state.add_event(event)
        self.received.emit(event)
