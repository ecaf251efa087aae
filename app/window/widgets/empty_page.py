"""What a panel shows before anything is open in it."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QPushButton, QWidget

from weighbridge.app.window import theme

from .labels import label
from .layouts import column, row


class EmptyPage(QWidget):
    """The icon, a title, an explanation and buttons, centred in the panel."""

    def __init__(self, title: str, explanation: str, *buttons: QPushButton, below: QWidget | None = None) -> None:
        super().__init__()
        picture = label()
        picture.setPixmap(theme.icon().pixmap(64, 64))
        lines = (picture, label(title, "title"), label(explanation, "muted"))
        for line in lines:
            line.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setLayout(column(None, *lines, row(None, *buttons, None), *filter(None, [below]), None, spacing=14))
