"""What the dialogs that write a folder share: the target, the progress, and the outcome."""

import re
from collections.abc import Callable
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QDialog, QFormLayout, QLayout, QWidget

from weighbridge.app.present import text
from weighbridge.app.window.engine_client import Engine
from weighbridge.app.window.widgets.basic import ElidedLabel, button, column, copy, label, row
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.path_fields import PathEdit, choose_folder
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.paths import WEIGHT_SUFFIXES
from weighbridge.engine.api.requests import Request
from weighbridge.engine.api.results.checkpoints import Inspection

_SUFFIX = re.compile(f"({'|'.join(map(re.escape, WEIGHT_SUFFIXES))})$")


class WriteDialog(QDialog):
    """A subclass adds its rows to `form`, and makes the `request`. `written` is the path, once there is one."""

    open_requested = Signal(str)

    def __init__(self, parent: QWidget, engine: Engine, source: Inspection, verb: str, purpose: str, tag: str) -> None:
        super().__init__(parent)
        self.engine, self.source = engine, source
        self.written: str | None = None
        self.setWindowTitle(verb)
        self.target, self.force = PathEdit("The folder to make", "A new folder"), QCheckBox("Replace an earlier output")
        # Paths are the engine's, so this one is only edited as text. Nothing of ours belongs in the Hub's cache.
        is_cached = source.on_hub or re.search(r"models--[^/\\]+.snapshots.", source.path)
        self.target.setText("" if is_cached else f"{_SUFFIX.sub('', source.path)}-{tag}")
        name = f"{_SUFFIX.sub('', source.name.rpartition('/')[2])}-{tag}"
        inside = button(
            "Inside…", lambda: choose_folder(self, "Save inside", lambda at: self.target.setText(f"{at}/{name}"))
        )
        origin = ElidedLabel()
        origin.setText(source.path)
        self.form = QFormLayout(verticalSpacing=8, horizontalSpacing=12)
        self.form.addRow("From", origin)
        self.form.addRow("Save to", row((self.target, 1), inside))
        self.form.addRow("", self.force)
        self.run_button = button(verb, self._run, "primary")
        self.progress, self.outcome = ProgressView(parts=False, starter=self.run_button), FindingsView(most_height=240)
        self.open_button = button("Open the result", self._open, "primary")
        self.copy_button = button("Copy as a command", self._copy_command)
        self.copy_button.setAutoDefault(False)
        buttons = row(self.copy_button, None, button("Close", self.reject), self.run_button, self.open_button)
        body = column(label(purpose, "muted"), self.form, self.progress, self.outcome, buttons, spacing=14)
        body.setContentsMargins(16, 14, 16, 14)
        body.setSizeConstraint(QLayout.SizeConstraint.SetFixedSize)
        self.setLayout(body)
        self.target.setMinimumWidth(76 * self.fontMetrics().averageCharWidth())
        self.outcome.hide()
        self.offer_to_run()
        self.target.textChanged.connect(self.offer_to_run)
        self.force.toggled.connect(self.offer_to_run)
        self.finished.connect(self.progress.abandon)

    def request(self) -> Request[Any]:
        """May raise a ValueError that is fit to show."""
        raise NotImplementedError

    def offer_to_run(self) -> None:
        self._set_written(None)

    def _set_written(self, path: str | None) -> None:
        self.written = path
        self.run_button.setVisible(not path)
        self.open_button.setVisible(bool(path))
        (self.open_button if path else self.run_button).setDefault(True)

    def _open(self) -> None:
        self.open_requested.emit(self.written)
        self.accept()

    def _copy_command(self) -> None:
        self._with_request(lambda request: copy(self.engine.command_for(request)))

    def _run(self) -> None:
        self._with_request(self.start)

    def _with_request(self, use: Callable[[Request[Any]], None]) -> None:
        if not self.target.text().strip():
            self.say("error", "Name the folder to make.")
            return
        try:
            use(self.request())
        except ValueError as error:
            self.say("error", str(error))

    def start(self, request: Request[Any]) -> None:
        job = self.engine.submit(request)
        self.offer_to_run()
        self.outcome.hide()
        self.progress.follow(job, "Checking")
        job.done.connect(self._on_done)
        job.failed.connect(self._on_failed)
        job.cancelled.connect(lambda: self.say("note", "Cancelled. Nothing was kept."))

    def say(self, severity: str, words: str) -> None:
        self.outcome.show()
        self.outcome.show_findings((), verdict=(severity, words))

    def _on_done(self, result: Any) -> None:
        self._set_written(result.path)
        self.outcome.show()
        self.show_result(result)

    def show_result(self, result: Any) -> None:
        self.outcome.show_findings(result.findings, verdict=("ok", text.written_summary(result)))

    def _on_failed(self, finding: Finding) -> None:
        self.outcome.show()
        self.outcome.show_findings([finding])
