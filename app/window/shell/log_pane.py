"""The log, under the panels."""

import logging

from PySide6.QtCore import QUrl, Signal
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QPlainTextEdit

from weighbridge.app.storage import log
from weighbridge.app.window.widgets.basic import Card, ElidedLabel, button, code_view, column, copy, label, row

_MOST_LINES = 2000


class _Forwarder(logging.Handler):
    def __init__(self, pane: "LogPane") -> None:
        super().__init__()
        self._pane = pane
        self.setFormatter(log.LineFormatter("%H:%M:%S"))

    def emit(self, record: logging.LogRecord) -> None:
        """From any thread."""
        self._pane.logged.emit(self.format(record))


class LogPane(Card):
    logged = Signal(str)
    closed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.lines, where = code_view("Log"), ElidedLabel("muted")
        self.lines.setMaximumBlockCount(_MOST_LINES)
        self.lines.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        where.setText(str(log.path()))
        close = button("Close", self.closed.emit, "quiet")
        actions = (
            button("Copy", lambda: copy(self.lines.toPlainText()), "quiet"),
            button("Open the file", show_file, "quiet"),
        )
        self.fill(column(row(label("Log", "heading"), (where, 1), *actions, close), self.lines, spacing=2))
        self.setFixedHeight(6 * self.fontMetrics().height() + 26)
        self.logged.connect(self.lines.appendPlainText)
        log.LOGGER.addHandler(_Forwarder(self))


def show_file() -> None:
    QDesktopServices.openUrl(QUrl.fromLocalFile(log.path()))
