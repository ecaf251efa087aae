"""What the dialogs that write a folder share: the target, the progress, and the outcome."""

from typing import Any

from PySide6.QtWidgets import QCheckBox, QDialog, QFormLayout, QWidget

from ...engine.findings import Finding
from ...engine.requests import Request
from ...engine.results import Written
from .. import text
from .bridge import Engine
from .findings_view import FindingsView
from .paths import PathEdit
from .progress_view import ProgressView
from .widgets import button, column, label, row


class WriteDialog(QDialog):
    """A subclass adds its rows to `form`, and makes the `request`."""

    def __init__(self, parent: QWidget, engine: Engine, verb: str, purpose: str, suggested: str) -> None:
        super().__init__(parent)
        self.engine = engine
        self.written: Written | None = None
        self.setWindowTitle(verb)
        self.target, self.force = PathEdit("The folder to make", "A new folder"), QCheckBox("Replace it if it exists")
        self.target.setText(suggested)
        self.form = QFormLayout(verticalSpacing=6)
        self.form.addRow("Save to", self.target.with_buttons(files=None))
        self.form.addRow("", self.force)
        self.progress, self.outcome = ProgressView(parts=False), FindingsView(most_height=200)
        self.run_button = button(verb, self._run, "primary")
        self.run_button.setDefault(True)
        buttons = row(None, button("Close", self.reject), self.run_button)
        body = column(
            label(purpose, "muted", wrap=True), self.form, self.progress, (self.outcome, 1), buttons, spacing=12
        )
        body.setContentsMargins(16, 14, 16, 14)
        self.setLayout(body)
        self.setMinimumWidth(86 * self.fontMetrics().averageCharWidth())
        self.progress.hide()
        self.finished.connect(self.progress.abandon)

    def request(self) -> Request[Any]:
        """May raise a ValueError that is fit to show."""
        raise NotImplementedError

    def _run(self) -> None:
        try:
            job = self.engine.submit(self.request())
        except ValueError as error:
            self.outcome.show_findings((), verdict=("error", str(error)))
            return
        self.written = None
        self.outcome.clear()
        self.progress.follow(job, "Checking")
        self._set_running(True)
        job.ended.connect(lambda: self._set_running(False))
        job.done.connect(self.show_written)
        job.failed.connect(self.show_failure)
        job.cancelled.connect(lambda: self.outcome.show_findings((), verdict=("note", "Cancelled. Nothing was kept.")))

    def _set_running(self, running: bool) -> None:
        self.progress.setVisible(running)
        self.run_button.setEnabled(not running)

    def show_written(self, written: Written) -> None:
        self.written = written
        self.outcome.show_findings(written.findings, verdict=("ok", text.written(written)))
        self.adjustSize()

    def show_failure(self, finding: Finding) -> None:
        self.outcome.show_findings([finding])
        self.adjustSize()


def beside(path: str, suffix: str, *, on_hub: bool = False) -> str:
    """A name for the output. Paths are the engine's, so this one is only edited as text."""
    if on_hub or "snapshots" in path:  # Nothing of ours belongs in the Hub's cache.
        return ""
    stem, dot, ending = path.rpartition(".")
    return f"{stem if dot and ending in ('gguf', 'bin', 'pth', 'pt', 'safetensors') else path}-{suffix}"
