"""The drop-down list of a training run's checkpoints."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox

from weighbridge.app.present.text import SYMBOLS
from weighbridge.app.state.adapter import TrainingRun


class CheckpointBox(QComboBox):
    """A drop-down list of a training run's checkpoints, hidden unless the open adapter belongs to a run."""

    open_requested = Signal(str)

    def __init__(self, run: TrainingRun) -> None:
        super().__init__()
        self._run = run
        self.setAccessibleName("Checkpoint")
        self.setToolTip("The checkpoint to show, score, repair or merge")
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.activated.connect(self._on_activated)
        self.hide()

    def refresh(self) -> None:
        self.clear()
        for step in self._run.steps:
            self.addItem(f"{SYMBOLS['error' if step.fault else 'ok']} checkpoint-{step.step}", step.path)
        if self._run.final_adapter:
            self.addItem("The final adapter", self._run.final_adapter)
        self.setCurrentIndex(self.findData(self._run.selected))
        self.setVisible(bool(self._run.steps))

    def _on_activated(self, index: int) -> None:
        """Ask to open the chosen checkpoint. The selection moves only when it has opened, since opening can fail."""
        self.setCurrentIndex(self.findData(self._run.selected))
        if self.itemData(index) != self._run.selected:
            self.open_requested.emit(self.itemData(index))
