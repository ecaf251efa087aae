"""Takes whatever is dropped on the window, wherever it lands."""

from PySide6.QtCore import QEvent, QMimeData, QObject, Qt
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QWidget

from weighbridge.app.state import dropped_text
from weighbridge.app.storage import saved_results
from weighbridge.app.window.forms.path_edit import PathEdit, dropped_paths
from weighbridge.app.window.panels.common.panel import PanelContext
from weighbridge.app.window.widgets.drop_highlight import DROPPABLE, DropHighlight
from weighbridge.engine.api.errors import CannotOpen

from .open_bar import OpenBar


class DropFilter(QObject):
    """An event filter for the window's `QWindow`, which sees a drag before any widget does.

    Left to itself, a text field would take a dropped file's address as text. Only a field for a path keeps its drop.
    """

    def __init__(self, window: QWidget, context: PanelContext, open_bar: OpenBar) -> None:
        super().__init__(window)
        self._window, self._context, self._open_bar = window, context, open_bar
        self.highlight = DropHighlight(window)

    def eventFilter(self, _watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.DragLeave:
            self.highlight.hide()
        if not isinstance(event, QDropEvent) or event.source():  # Text that is moved within the window has a source.
            return False
        data = event.mimeData()
        refusal, field = self._refusal(data), self._path_field_for(event)
        if event.type() == QEvent.Type.Drop:
            self.highlight.hide()
            self._drop(data, refusal, field)
        elif refusal:
            self.highlight.cover("This cannot be opened", f"{refusal} {refusal.remedy}")
        elif field:
            self.highlight.outline(field)
        elif _is_failure(data):
            self.highlight.cover("Drop to explain this failure", "The Monitor panel says what caused it.")
        else:
            self.highlight.cover("Drop to open", "Each item goes to the panel that reads it.")
        event.setDropAction(Qt.DropAction.CopyAction)  # After a move, the source would delete its original.
        event.accept()
        return True

    def _drop(self, data: QMimeData, refusal: CannotOpen | None, field: PathEdit | None) -> None:
        if refusal:
            self._context.notify(refusal.finding)
        elif field:
            field.pick(_paths(data)[0])
        elif _is_failure(data):
            self._open_bar.explain_text(data.text())
        else:
            self._open_bar.open(_paths(data))

    def _refusal(self, data: QMimeData) -> CannotOpen | None:
        """Return why the data cannot be opened, if that is plain before the engine has looked at it."""
        local_files = filter(None, (url.toLocalFile() for url in data.urls()))
        if (host := self._context.engine.choice.host) and not all(map(saved_results.is_results_file, local_files)):
            remedy = f"Copy it to {host} and open it there, or choose an engine on this machine in Settings."
            return CannotOpen(f"This is on your own machine, and the engine reads files on {host}.", remedy=remedy)
        if not (_paths(data) or _is_failure(data)):
            message = "This is not a file, a path, a link or an out-of-memory message."
            return CannotOpen(message, remedy=f"Drop {DROPPABLE[0].lower()}{DROPPABLE[1:]}")
        return None

    def _path_field_for(self, event: QDropEvent) -> PathEdit | None:
        """Return the field for a path that is under the pointer, if exactly one path is being dragged."""
        under = self._window.childAt(event.position().toPoint())
        is_one_path = len(_paths(event.mimeData())) == 1
        return under if isinstance(under, PathEdit) and under.isEnabled() and is_one_path else None


def _is_failure(data: QMimeData) -> bool:
    return not data.hasUrls() and dropped_text.is_failure(data.text())


def _paths(data: QMimeData) -> list[str]:
    return [] if _is_failure(data) else dropped_paths(data) or dropped_text.paths_in(data.text())
