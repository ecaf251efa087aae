"""The base class of the dialogs that write a new checkpoint: Consolidate, Repair and Merge."""

from collections.abc import Callable
from typing import Any, ClassVar

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QDialog, QLayout, QWidget

from weighbridge.app.present import text
from weighbridge.app.state.output_names import suggest_output
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.forms.option_form import OptionForm
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.clipboard import copy_text
from weighbridge.app.window.widgets.file_dialogs import choose_folder
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.labels import ElidedLabel, label
from weighbridge.app.window.widgets.layouts import column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Request
from weighbridge.engine.api.results.checkpoints import Inspection
from weighbridge.engine.util.hub_cache import is_in_cache


class WriteDialog(QDialog):
    """A dialog with the output folder, a job's progress and its outcome. `written` is the output's path once it exists.

    A subclass sets the class variables, and adds its own rows to `form`. If it gives a `base`, the form starts with a
    row for the base model.
    """

    request_type: ClassVar[type[Request[Any]]]
    verb: ClassVar[str]
    """The dialog's title, and the text of its main button."""
    explanation: ClassVar[str]
    output_suffix: ClassVar[str]
    """The word that is added to the source's name to suggest a name for the output."""
    open_requested = Signal(str)
    written_changed = Signal(bool)

    def __init__(self, parent: QWidget, engine: EngineClient, source: Inspection, base: str | None = None) -> None:
        super().__init__(parent)
        self.engine, self.source = engine, source
        self.written: str | None = None
        self.setWindowTitle(self.verb)
        self.form = OptionForm(self.request_type, engine, spacing=8)
        self._add_path_rows(base)
        self.run_button = button(self.verb, lambda: self._with_request(self.start), "primary")
        self.progress, self.outcome = ProgressView(start_button=self.run_button), FindingsView(max_height=240)
        self.open_button = button("Check the result", self._open_result, "primary")
        self.copy_button = button("Copy as a command", self._copy_command)
        self.copy_button.setAutoDefault(False)
        self.buttons = row(self.copy_button, None, button("Close", self.reject), self.run_button, self.open_button)
        body = column(
            label(self.explanation, "muted"), self.form, self.progress, self.outcome, self.buttons, spacing=14
        )
        body.setContentsMargins(16, 14, 16, 14)
        body.setSizeConstraint(QLayout.SizeConstraint.SetFixedSize)
        self.setLayout(body)
        self.outcome.hide()
        self.show_run_button()
        self.finished.connect(self.progress.abandon)

    def _add_path_rows(self, base: str | None) -> None:
        source_path = ElidedLabel()
        source_path.setText(self.source.path)
        self.form.rows.setHorizontalSpacing(12)
        self.form.add_row("From", source_path)
        if base is not None:
            base_field = self.form.path_field("base", "The base model")
            base_field.setText(base)
            self.form.add_row("Base", base_field.with_buttons(file_filter=None))
        self.target = self.form.path_field("target", "The folder to create", "A new folder")
        is_from_hub = self.source.on_hub or is_in_cache(f"{self.source.path}/")  # No output belongs in the cache.
        self.target.setText("" if is_from_hub else suggest_output(self.source.path, self.output_suffix))
        self.target.setMinimumWidth(76 * self.fontMetrics().averageCharWidth())
        self.target.textChanged.connect(self.show_run_button)
        self.form.add_row("Save to", row((self.target, 1), button("Inside…", self._choose_parent_folder)))
        self.form.add("force", "Replace an earlier output").toggled.connect(self.show_run_button)

    def request(self) -> Request[Any]:
        """Return the request for the form's settings, or raise a ValueError that can be shown to the user."""
        return self.request_type(**{"path": self.source.path} | self.arguments())

    def arguments(self) -> dict[str, Any]:
        """Return the request's arguments other than its `path`."""
        return self.form.values()

    def start(self, request: Request[Any]) -> None:
        job = self.engine.submit(request)
        self.show_run_button()
        self.outcome.hide()
        self.progress.track(job, "Checking")
        job.done.connect(self._on_done)
        job.failed.connect(self._on_failed)
        job.cancelled.connect(lambda: self.show_message("note", "Cancelled. No output was kept."))

    def show_run_button(self) -> None:
        """Offer to run the job again, in place of the button that opens the last output."""
        self._set_written(None)

    def show_message(self, severity: str, message: str) -> None:
        self.outcome.show()
        self.outcome.show_findings((), verdict=(severity, message))

    def show_result(self, result: Any) -> None:
        self.outcome.show_findings(result.findings, verdict=("ok", text.written_summary(result)))

    def _choose_parent_folder(self) -> None:
        name = suggest_output(self.source.name.rpartition("/")[2], self.output_suffix)
        choose_folder(self, self.engine, "Save inside", lambda folder: self.target.setText(f"{folder}/{name}"))

    def _set_written(self, path: str | None) -> None:
        self.written = path
        self.run_button.setVisible(not path)
        self.open_button.setVisible(bool(path))
        (self.open_button if path else self.run_button).setDefault(True)
        self.written_changed.emit(bool(path))

    def _open_result(self) -> None:
        self.open_requested.emit(self.written)
        self.accept()

    def _copy_command(self) -> None:
        self._with_request(lambda request: copy_text(self.engine.command_for(request)))

    def _with_request(self, use: Callable[[Request[Any]], None]) -> None:
        """Build the request from the form and pass it to `use`, or show why the form is invalid."""
        if not self.target.text().strip():
            self.show_message("error", "Enter the folder to save to.")
            return
        try:
            use(self.request())
        except ValueError as error:
            self.show_message("error", str(error))

    def _on_done(self, result: Any) -> None:
        self._set_written(result.path)
        self.outcome.show()
        self.show_result(result)

    def _on_failed(self, finding: Finding) -> None:
        self.outcome.show()
        self.outcome.show_findings([finding])
