"""Files that macOS asks the application to open. It sends them as events, not as command-line arguments."""

from collections.abc import Callable

from PySide6.QtCore import QEvent, QObject
from PySide6.QtGui import QFileOpenEvent


class FileOpenFilter(QObject):
    """An event filter for the application, which calls `open_path` for each file that macOS sends."""

    def __init__(self, parent: QObject, open_path: Callable[[str], object]) -> None:
        super().__init__(parent)
        self._open_path = open_path

    def eventFilter(self, _watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QFileOpenEvent):
            self._open_path(event.file())
        return False
