"""macOS hands a program the files to open as events, not as arguments."""

from PySide6.QtCore import QEvent, QObject
from PySide6.QtGui import QFileOpenEvent

from weighbridge.app.window.main_window import MainWindow


class OpenRequests(QObject):
    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        self._window = window

    def eventFilter(self, _watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QFileOpenEvent):
            self._window.open([event.file()])
        return False
