"""The Save dialog. It writes on this machine, whichever engine runs the jobs."""

import os
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog, QMessageBox, QWidget

from weighbridge.app.client import inputs
from weighbridge.app.present.text import printable
from weighbridge.app.present.window_wording import for_window
from weighbridge.app.storage.atomic_write import with_suffix, write_atomically
from weighbridge.app.storage.log import LOGGER
from weighbridge.engine.api.errors import WeighbridgeError


def save_as(parent: QWidget, title: str, name: str, suffix: str, content: bytes) -> None:
    """Ask for a file name, and write `content` to it. Ask again if the file is an input or cannot be written.

    Qt adds no suffix to a name such as `llama-3.1`, so this function adds it, and then asks before replacing a file.
    """

    def on_chosen(typed: str) -> None:
        path = with_suffix(Path(typed), suffix)
        try:
            inputs.refuse_overwriting(path)
        except WeighbridgeError as error:
            show_error(error)
            return
        if os.path.lexists(path):
            box = _show_warning(window, title, f"{path} exists. Replace it?")
            box.setStandardButtons(QMessageBox.StandardButton.Yes | QMessageBox.StandardButton.No)
            box.setDefaultButton(QMessageBox.StandardButton.No)
            yes = QMessageBox.StandardButton.Yes
            box.finished.connect(lambda answer: write(path) if answer == yes else ask_again())
        else:
            write(path)

    def write(path: Path) -> None:
        try:
            write_atomically(path, content)
            LOGGER.info("Wrote %s", path)
        except WeighbridgeError as error:
            show_error(error)

    def show_error(error: WeighbridgeError) -> None:
        _show_warning(window, title, f"{for_window(str(error))} {for_window(error.remedy)}").finished.connect(ask_again)

    def ask_again() -> None:
        save_as(window, title, name, suffix, content)

    window = parent.window()
    dialog = QFileDialog(window, title, "", f"*{suffix}", acceptMode=QFileDialog.AcceptMode.AcceptSave)
    dialog.setOption(QFileDialog.Option.DontConfirmOverwrite)
    dialog.selectFile(name + suffix)
    dialog.fileSelected.connect(on_chosen)
    dialog.finished.connect(dialog.deleteLater)
    dialog.open()


def _show_warning(window: QWidget, title: str, message: str) -> QMessageBox:
    box = QMessageBox(QMessageBox.Icon.Warning, title, printable(message), parent=window)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.finished.connect(box.deleteLater)
    box.open()
    return box
