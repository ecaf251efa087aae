"""The choice of a checkpoint within a training run."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox

from weighbridge.app.present.text import SYMBOLS
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.results.adapters import RunCheckpoint
from weighbridge.engine.api.results.checkpoints import CheckReport, Inspection


class CheckpointBox(QComboBox):
    """Lists a run's checkpoints for as long as the run's folder, or one of them, is open.

    `selected` is the path of the one adapter on show. For a run's folder, that is its latest checkpoint.
    """

    open_requested = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Checkpoint")
        self.setToolTip("The checkpoint to show, score, repair or merge")
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.activated.connect(self._choose)
        self.forget()

    def forget(self) -> None:
        self.steps: tuple[RunCheckpoint, ...] = ()
        self.last_sound: str | None = None
        self.selected = ""
        self.clear()
        self.hide()

    def follow(self, inspection: Inspection) -> None:
        """Select what has been opened, and forget the run if that is no part of it."""
        if self.findData(inspection.path) < 0:
            self.forget()
        self._select(_adapter_in(inspection))

    def take_report(self, report: CheckReport) -> None:
        """List the checkpoints, if this is the report on a run."""
        if not (report.adapter and report.adapter.steps):
            return
        self.steps, self.last_sound = report.adapter.steps, report.adapter.last_sound
        self.clear()
        for step in self.steps:
            self.addItem(f"{SYMBOLS['error' if step.fault else 'ok']} checkpoint-{step.step}", step.path)
        if _adapter_in(report) == report.path:
            self.addItem("The final adapter", report.path)
        self._select(_adapter_in(report))
        self.show()

    def _select(self, path: str) -> None:
        paths = (step.path for step in self.steps)
        self.selected = next((each for each in paths if each.replace("\\", "/") == path.replace("\\", "/")), path)
        self.setCurrentIndex(self.findData(self.selected))

    def _choose(self, number: int) -> None:
        self._select(self.selected)  # It changes only once the other has opened, which can fail.
        if self.itemData(number) != self.selected:
            self.open_requested.emit(self.itemData(number))


def _adapter_in(opened: Inspection | CheckReport) -> str:
    latest = next((each.file for each in opened.findings if each.code is Code.TRAINING_RUN), None)
    return f"{opened.path}/{latest}" if latest else opened.path
