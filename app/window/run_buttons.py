"""Save, and compare with what was saved: for a sweep and for measured steps alike."""

from collections.abc import Callable, Container
from datetime import datetime
from itertools import count

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from .. import saved_runs
from ..saved_runs import SavedRun
from .saving import save_as
from .widgets import button, row


class RunButtons(QWidget):
    open_requested = Signal()
    cleared = Signal()

    def __init__(self, kind: str, run: Callable[[], SavedRun | None]) -> None:
        super().__init__()
        self._kind, self._run = kind, run
        self.save_button, self.open_button = (
            button("Save…", self.save, "quiet"),
            button("", self.open_requested.emit, "quiet"),
        )
        self.clear_button = button("Clear overlays", self.cleared.emit, "quiet")
        self.setLayout(row(self.clear_button, self.open_button, self.save_button, spacing=4))
        self.follow(overlaid=False)

    def follow(self, *, overlaid: bool) -> None:
        has_run = self._run() is not None
        self.save_button.setVisible(has_run)
        self.open_button.setText("Overlay a saved run…" if has_run else "Open a saved run…")
        self.clear_button.setVisible(overlaid)

    def save(self) -> None:
        if run := self._run():
            name = f"{self._kind}-{datetime.now():%Y-%m-%d-%H%M}"
            save_as(self, "Save the run", name, saved_runs.SUFFIX, saved_runs.encode(run))


def unique(name: str, taken: Container[str]) -> str:
    """Two folders can each hold a run of one name."""
    return next(each for n in count(1) if (each := name if n == 1 else f"{name} ({n})") not in taken)
