"""The pane below the panels that shows the log."""

import logging

from PySide6.QtCore import QUrl, Signal
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QPlainTextEdit

from weighbridge.app.storage import log
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.clipboard import copy_text
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.labels import ElidedLabel, code_view, label
from weighbridge.app.window.widgets.layouts import column, row

_MAX_LINES = 2000


class _PaneHandler(logging.Handler):
    """A logging handler that passes each line to the pane by a signal, so that any thread can log."""

    def __init__(self, pane: "LogPane") -> None:
        super().__init__()
        self._pane = pane
        self.setFormatter(log.LineFormatter("%H:%M:%S"))

    def emit(self, record: logging.LogRecord) -> None:
        self._pane.logged.emit(self.format(record))


class LogPane(Card):
    logged = Signal(str)
    close_requested = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.lines, log_path = code_view("Log"), ElidedLabel("muted")
        self.lines.setMaximumBlockCount(_MAX_LINES)
        self.lines.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        log_path.setText(str(log.path()))
        close = button("Close", self.close_requested.emit, "quiet")
        actions = (
            button("Copy", lambda: copy_text(self.lines.toPlainText()), "quiet"),
            button("Open the file", open_log_file, "quiet"),
        )
        self.set_content(column(row(label("Log", "heading"), (log_path, 1), *actions, close), self.lines, spacing=2))
        self.setFixedHeight(6 * self.fontMetrics().height() + 26)
        self.logged.connect(self.lines.appendPlainText)
        log.LOGGER.addHandler(_PaneHandler(self))


def open_log_file() -> None:
    """Open the log file in the system's default application."""
    QDesktopServices.openUrl(QUrl.fromLocalFile(log.path()))
