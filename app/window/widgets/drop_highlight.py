"""The veil that covers the window while something is dragged over it."""

from PySide6.QtCore import QPoint, QRect, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from weighbridge.app.window import theme

from .labels import label
from .layouts import column

DROPPABLE = (
    "A model, an adapter, a run's folder, a training config, a dataset, a recording, a memory snapshot, a log, "
    "a Hub link or an out-of-memory message."
)
_VEIL_OPACITY, _MARGIN, _PADDING = 0.9, 8, 28


class DropHighlight(QWidget):
    """A translucent sheet over its parent, with a dashed border and what a drop would do. Drops pass through it."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self._field: QRect | None = None
        self.title, self.detail = label(role="title"), label(role="muted", wrap=True)
        for line in (self.title, self.detail):
            line.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setLayout(column(None, self.title, self.detail, None))
        self.setContentsMargins(80, 0, 80, 0)
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.hide()

    def cover(self, title: str, detail: str) -> None:
        """Cover the whole window, and say what a drop would do."""
        self.title.setText(title)
        self.detail.setText(detail)
        self._show_around(None)

    def outline(self, field: QWidget) -> None:
        """Mark the one field that a drop would fill, and leave the rest of the window clear."""
        self._show_around(QRect(field.mapTo(self.window(), QPoint()), field.size()))

    def _show_around(self, field: QRect | None) -> None:
        if self.isHidden() or field != self._field:
            self._field = field
            for line in (self.title, self.detail):
                line.setVisible(field is None)
            self.setGeometry(self.window().rect())
            self.raise_()
            self.show()
            self.update()

    def paintEvent(self, _: QPaintEvent) -> None:
        colours = theme.colours()
        veil = QColor(colours.selection)
        veil.setAlphaF(_VEIL_OPACITY)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if self._field is None:
                painter.fillRect(self.rect(), veil)
                words = self.title.geometry().united(self.detail.geometry())
                band = QRect(0, words.top() - _PADDING, self.width(), words.height() + 2 * _PADDING)
                painter.fillRect(band, QColor(colours.selection))  # So that no text shows through behind the words.
            painter.setPen(QPen(QColor(colours.accent), 2, Qt.PenStyle.DashLine))
            painter.drawRoundedRect(self._field or self.rect().adjusted(_MARGIN, _MARGIN, -_MARGIN, -_MARGIN), 6, 6)
