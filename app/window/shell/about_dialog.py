"""The About box."""

from PySide6.QtWidgets import QMessageBox, QWidget

from weighbridge.app.present import text
from weighbridge.app.window import theme


def show_about(parent: QWidget) -> None:
    html = (
        f"<h3>Weighbridge {text.version()}</h3>Checks checkpoints and adapters, and predicts the memory of training."
        "<p>Weighbridge is under the MIT licence. It uses Qt under the LGPL, version 3."
    )
    box = QMessageBox(QMessageBox.Icon.NoIcon, "About Weighbridge", html, parent=parent)
    box.setIconPixmap(theme.icon().pixmap(64, 64))
    box.finished.connect(box.deleteLater)
    box.open()
