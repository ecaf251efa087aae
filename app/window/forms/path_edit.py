"""A field for a path or a Hub id, which can be typed, dropped or chosen in a dialog."""

from PySide6.QtCore import QMimeData, Signal
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QHBoxLayout, QLineEdit

from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.file_dialogs import CHECKPOINT_FILTER, choose_file, choose_folder
from weighbridge.app.window.widgets.layouts import row


def dropped_paths(data: QMimeData) -> list[str]:
    """Return the files, folders and links to Hub pages that a drag-and-drop carries."""
    return [url.toLocalFile() or url.toString() for url in data.urls()]


class PathEdit(QLineEdit):
    """A field for a path on the engine's machine."""

    picked = Signal()
    """Emitted when the path was set by a dialog, a drop or a suggestion, rather than typed."""

    def __init__(self, engine: EngineClient, accessible_name: str, placeholder: str = "A path, or a Hub id") -> None:
        super().__init__(placeholderText=placeholder)
        self.setAccessibleName(accessible_name)
        self._engine, self._suggested = engine, ""

    def suggest(self, path: str) -> None:
        """Fill in this path, unless the user has entered one of their own."""
        if self.text() in ("", self._suggested):
            self.pick(path)
        self._suggested = path

    def pick(self, path: str) -> None:
        """Set the path, and emit `picked`."""
        self.setText(path)
        self.picked.emit()

    def browse_for_folder(self) -> None:
        choose_folder(self, self._engine, self.accessibleName(), self.pick)

    def with_buttons(self, *, folders: bool = True, file_filter: str | None = CHECKPOINT_FILTER) -> QHBoxLayout:
        """Return a row with this field, a Folder… button if `folders`, and a File… button if there is a filter."""
        buttons = [button("Folder…", self.browse_for_folder)] if folders else []
        if file_filter:
            title = self.accessibleName()
            buttons.append(button("File…", lambda: choose_file(self, self._engine, title, self.pick, file_filter)))
        return row((self, 1), *buttons)

    def dropEvent(self, event: QDropEvent) -> None:
        if paths := dropped_paths(event.mimeData()):
            self.pick(paths[0])
            event.acceptProposedAction()
        else:
            super().dropEvent(event)
