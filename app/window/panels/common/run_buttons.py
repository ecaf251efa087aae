"""Save, and compare with what was saved: for a sweep and for measured steps alike."""

from datetime import datetime

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from weighbridge.app.present import sections
from weighbridge.app.present.blocks import Section
from weighbridge.app.state.run_comparison import Comparison
from weighbridge.app.state.sweep_record import is_cut_short
from weighbridge.app.storage import saved_results
from weighbridge.app.storage.saved_results import SavedResults
from weighbridge.app.window.widgets.basic import button, row
from weighbridge.app.window.widgets.save_dialog import save_as


class RunButtons(QWidget):
    open_requested = Signal()
    changed = Signal()

    def __init__(self, kind: str) -> None:
        super().__init__()
        self._kind, self.comparison = kind, Comparison()
        self._displaced: tuple[str, SavedResults] | None = None
        self.save_button, self.clear_button = button("Save…", self.save, "quiet"), button("", self._clear, "quiet")
        self.open_button = button("", self.open_requested.emit, "quiet")
        self.setLayout(row(self.clear_button, self.open_button, self.save_button, spacing=4))
        self._follow()

    @property
    def can_save(self) -> bool:
        shown = self.comparison.shown
        return bool(shown and not shown.is_empty)

    def open(self, name: str, run: SavedResults) -> None:
        self.comparison.open(name, run)
        self._follow()

    def take(self, run: SavedResults, *, is_new: bool) -> None:
        """Show a job's results so far. `is_new` marks its first, which displace the run on show."""
        if is_new:
            self._displaced = (self.comparison.name, self.comparison.shown) if self.comparison.shown else None
        self.comparison.take(run)
        self._follow()

    def restore(self) -> bool:
        """Put back the run that an unfinished job displaced. Return False if there is no finished one."""
        displaced, self._displaced = self._displaced, None
        if displaced is None:
            return False
        name, run = displaced
        if not name and run.sweep and is_cut_short(run.sweep):
            return False
        comparison = self.comparison
        comparison.name, comparison.shown = name, run
        comparison.overlays = {key: other for key, other in comparison.overlays.items() if other is not run}
        self._follow()
        return True

    def save(self) -> None:
        if run := self.comparison.shown:
            name = self.comparison.name or f"{self._kind}-{datetime.now():%Y-%m-%d-%H%M}"
            save_as(self, "Save the run", name, saved_results.SUFFIX, saved_results.encode(run))

    def sections(self) -> list[Section]:
        runs = [(self.comparison.name, self.comparison.shown), *self.comparison.overlays.items()]
        return [sections.saved_results(run, name) for name, run in runs if run and not run.is_empty]

    def _clear(self) -> None:
        self.comparison.clear()
        self._follow()

    def _follow(self) -> None:
        self.save_button.setVisible(self.can_save)
        self.open_button.setText("Overlay a saved run…" if self.can_save else "Open a saved run…")
        self.clear_button.setText("Clear overlays" if self.comparison.overlays else "Clear")
        self.clear_button.setVisible(self.can_save or bool(self.comparison.overlays))
        self.changed.emit()
