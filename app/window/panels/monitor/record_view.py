"""What the Monitor panel shows between a plan and its run: how to record the run, while it waits for the recording."""

from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLineEdit, QWidget

from weighbridge.app.state.awaited_run import AwaitedRun
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.clipboard import copy_text
from weighbridge.app.window.widgets.labels import code_view, label
from weighbridge.app.window.widgets.layouts import column, row
from weighbridge.engine.api.events import Done, Event
from weighbridge.engine.api.requests import Fit, ReadTrainingConfig, RecognisePath
from weighbridge.engine.api.results.training_config import TrainingConfig

from .poller import Poller


class RecordView(QWidget):
    """The command that records the `awaited` run. `appeared` carries the recording's path and the run's plan."""

    appeared = Signal(str, object)

    def __init__(self, engine: EngineClient) -> None:
        super().__init__()
        self._engine = engine
        self.awaited: AwaitedRun | None = None
        self.training, self.command = QLineEdit(), code_view("The command that records the run")
        self.training.setAccessibleName("Your training command")
        self.training.textChanged.connect(self._show_command)
        self.command.setMinimumHeight(3 * self.fontMetrics().height())
        self.command_button = button("Copy the command", lambda: copy_text(self.command.toPlainText()), "primary")
        self.python_button = button("Copy a line of Python", self._copy_python)
        self.python_button.setToolTip("For a notebook or a job script. Put it before the model is loaded.")
        self._where = label(role="muted", wrap=True)
        self._poller = Poller(self, engine, self._look, is_brief=True)
        self._poller.received.connect(self._on_event)
        heading, buttons = label("Record this run", "heading"), row(self.command_button, self.python_button, None)
        training = row(label("You train with"), (self.training, 1))
        self.setLayout(column(heading, training, self._where, (self.command, 1), buttons, spacing=6))

    def expect(self, plan: Fit) -> None:
        """Wait for a planned run, in a new folder. A training command that the user typed earlier stays."""
        awaited = AwaitedRun.of(plan, is_remote=bool(self._engine.choice.host))
        self._wait_for(awaited, self.training.text() if self.training.isModified() else awaited.training_command())
        if plan.training_config:
            job = self._engine.submit(ReadTrainingConfig(plan.training_config, plan.path))
            job.done.connect(self._suggest_launcher)

    def stop(self) -> None:
        self.awaited = None
        self._poller.stop()

    def saved_state(self) -> dict[str, Any] | None:
        return {"folder": self.awaited.folder, "training": self.training.text()} if self.awaited else None

    def restore_state(self, saved: object) -> None:
        match saved:
            case {"folder": str(folder), "training": str(training)}:
                self._wait_for(AwaitedRun(folder, is_remote=bool(self._engine.choice.host)), training)

    def _wait_for(self, awaited: AwaitedRun, training: str) -> None:
        self.awaited = awaited
        if training != self.training.text():
            self.training.setText(training)
        place = f" on {self._engine.choice.host}" if awaited.is_remote else ""
        self._where.setText(f"Start it like this{place}. It runs unchanged.")
        self._show_command()
        self._poller.stop()
        self._poller.start()

    def _suggest_launcher(self, config: TrainingConfig) -> None:
        if self.awaited and not self.training.isModified():
            self.training.setText(self.awaited.training_command(config))

    def _show_command(self) -> None:
        self.command.setPlainText(self.awaited.record_command(self.training.text()) if self.awaited else "")
        self.command_button.setEnabled(bool(self.training.text().strip()))

    def _copy_python(self) -> None:
        if self.awaited:
            copy_text(f"{self.awaited.python_line}\n")

    def _look(self) -> RecognisePath:
        assert self.awaited
        return RecognisePath(self.awaited.folder)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Done) and event.result.is_for_explain and self.awaited:
            self.appeared.emit(event.result.path, self.awaited.plan)
