"""The buttons that save, open and clear the results of a sweep or of measured steps."""

from collections.abc import Callable
from datetime import datetime

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from weighbridge.app.present import sections
from weighbridge.app.present.blocks import Section
from weighbridge.app.state.comparison import Comparison
from weighbridge.app.storage import saved_results
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.layouts import row
from weighbridge.app.window.widgets.save_dialog import save_as


class SavedResultsBar(QWidget):
    """The buttons that save, open and clear the results in one `Comparison`.

    The file name that Save suggests starts with `file_prefix`.
    """

    cleared = Signal()

    def __init__(self, comparison: Comparison, file_prefix: str, on_open: Callable[[], object]) -> None:
        super().__init__()
        self.comparison, self._file_prefix = comparison, file_prefix
        self.save_button, self.clear_button = button("Save…", self.save, "quiet"), button("", self._clear, "quiet")
        self.open_button = button("", on_open, "quiet")
        self.setLayout(row(self.clear_button, self.open_button, self.save_button, spacing=4))

    def refresh(self) -> None:
        """Update the buttons. Call this whenever the comparison has changed."""
        can_save, has_overlays = self.comparison.can_save, bool(self.comparison.overlays)
        self.save_button.setVisible(can_save)
        self.open_button.setText("Overlay saved results…" if can_save else "Open saved results…")
        self.clear_button.setText("Clear overlays" if has_overlays else "Clear")
        self.clear_button.setVisible(can_save or has_overlays)

    def save(self) -> None:
        """Ask for a file name, and save the current results, but not those that were opened for comparison."""
        if results := self.comparison.shown:
            name = self.comparison.name or f"{self._file_prefix}-{datetime.now():%Y-%m-%d-%H%M}"
            save_as(self, "Save the results", name, saved_results.SUFFIX, saved_results.encode(results))

    def sections(self) -> list[Section]:
        """Return a section of a report for the main results and for each overlay."""
        return [sections.saved_results(results, name) for name, results in self.comparison.all_results()]

    def _clear(self) -> None:
        self.comparison.clear()
        self.cleared.emit()
