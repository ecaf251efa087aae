"""Asks where to put a file, on this machine whichever engine runs the jobs."""

from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog, QMessageBox, QWidget

from ...engine.errors import CannotWrite
from ..files import write_whole
from ..log import LOGGER
from ..text import printable


def save_as(parent: QWidget, title: str, name: str, suffix: str, content: bytes) -> None:
    def write(path: str) -> None:
        try:
            write_whole(Path(path), content)
            LOGGER.info("Wrote %s", path)
        except CannotWrite as error:
            box = QMessageBox(QMessageBox.Icon.Warning, title, f"{printable(str(error))} {error.remedy}", parent=window)
            box.setTextFormat(Qt.TextFormat.PlainText)
            box.finished.connect(box.deleteLater)
            box.finished.connect(lambda: save_as(window, title, name, suffix, content))
            box.open()

    window = parent.window()
    dialog = QFileDialog(window, title, "", f"*{suffix}", acceptMode=QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(suffix.lstrip("."))
    dialog.selectFile(name + suffix)
    dialog.fileSelected.connect(write)
    dialog.finished.connect(dialog.deleteLater)
    dialog.open()
