"""Widgets that show plain text. None of them reads its text as HTML, so names from a user's files are safe in them."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QFontDatabase, QPainter, QPaintEvent
from PySide6.QtWidgets import QLabel, QPlainTextEdit, QSizePolicy

from weighbridge.app.present.text import escape_html, printable


def tooltip(text: str, *, wrap: bool = False) -> str:
    """Escape text for a tooltip. The result is explicit HTML, because Qt would otherwise guess whether it is HTML."""
    return f"<p style='white-space:{'normal' if wrap else 'pre'}'>{escape_html(text)}</p>"


def label(text: str = "", role: str = "", *, wrap: bool = False) -> QLabel:
    """Create a plain-text label. `role` selects its style in style.qss, such as `heading` or `muted`."""
    widget = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    widget.setProperty("role", role)
    return widget


def code_view(accessible_name: str) -> QPlainTextEdit:
    """Create a read-only text box with a fixed-width font, whose text can be selected from the keyboard."""
    view = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
    view.setAccessibleName(accessible_name)
    view.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
    view.setTextInteractionFlags(view.textInteractionFlags() | Qt.TextInteractionFlag.TextSelectableByKeyboard)
    return view


class ElidedLabel(QLabel):
    """A one-line label that shortens its text to fit, so that a long path never widens the window.

    Sentences lose their end. Anything else, such as a path, loses its middle.
    """

    def __init__(self, role: str = "") -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText)
        self.setProperty("role", role)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def setText(self, text: str) -> None:
        super().setText(printable(text))
        self.setToolTip(tooltip(text) if text else "")

    def shown_text(self) -> str:
        mode = Qt.TextElideMode.ElideRight if self.text().endswith(".") else Qt.TextElideMode.ElideMiddle
        return self.fontMetrics().elidedText(self.text(), mode, self.width())

    def paintEvent(self, _: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.drawText(self.rect(), self.alignment(), self.shown_text())
