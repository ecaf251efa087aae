"""The Download again remedy."""

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtWidgets import QInputDialog, QWidget

from weighbridge.app.present.text import escape_html
from weighbridge.app.state.checkpoint import CheckpointState
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.util.units import abbreviated_list


class Redownloader(QObject):
    """Downloads the open checkpoint's damaged files again, and shows the transfer in `progress`."""

    state_changed = Signal()
    downloaded = Signal()

    def __init__(self, panel: QWidget, engine: EngineClient, state: CheckpointState, progress: ProgressView) -> None:
        super().__init__(panel)
        self._panel, self._engine, self._state, self._progress = panel, engine, state, progress
        self._typed_repo_id = ""

    def start(self) -> None:
        """Start at once for the Hub cache. For any other folder, first ask which repository it came from."""
        damaged = self._state.damaged_download
        assert damaged
        if damaged.repo_id:
            self._download(damaged.repo_id)
            return
        lines = (
            f"This replaces {abbreviated_list(damaged.files)} with the Hub's, from the same commit.",
            "Cancel if you saved your own weights into this folder: they would be lost.",
            "The folder does not record its repository. Enter its Hub id, as org/model:",
        )
        dialog = QInputDialog(self._panel)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setWindowTitle("Download again")
        dialog.setLabelText(f"<p>{'<br>'.join(map(escape_html, lines))}</p>")
        dialog.setTextValue(self._typed_repo_id)
        dialog.setOkButtonText("Download")
        dialog.textValueSelected.connect(self._download)
        dialog.open()

    def _download(self, repo_id: str) -> None:
        if not self._state.damaged_download:  # Another checkpoint has opened behind the dialog.
            return
        self._typed_repo_id = repo_id
        job = self._engine.submit(self._state.begin_download(repo_id))
        self._progress.track(job, "Downloading")
        self.state_changed.emit()
        job.failed.connect(self._end)
        job.cancelled.connect(lambda: self._end(None))
        job.done.connect(lambda: self._end(None))
        job.done.connect(self.downloaded)

    def _end(self, failure: Finding | None) -> None:
        self._state.end_download(failure)
        self.state_changed.emit()
