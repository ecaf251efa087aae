"""The ways of giving a path: dialogs, drops, and a field that takes both."""

from collections.abc import Callable

from PySide6.QtCore import QMimeData, Signal
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QFileDialog, QHBoxLayout, QLineEdit, QWidget

from weighbridge.app.window.engine_client import Engine
from weighbridge.engine.api.paths import WEIGHT_SUFFIXES

from .basic import button, row
from .remote_picker import RemotePicker

_PIECES = ("*.bin.*", "*.ggml.*", "*.gguf.part*", "*.gguf-split-*", "*.distcp")
_PATTERNS = " ".join((*(f"*{suffix}" for suffix in WEIGHT_SUFFIXES), *_PIECES, "*.json"))
WEIGHT_FILES = f"Weights, indexes and configs ({_PATTERNS});;All files (*)"
Take = Callable[[str], object]


def choose_folder(parent: QWidget, title: str, take: Take) -> None:
    if engine := _remote_engine(parent):
        RemotePicker(parent, engine, title, take, files=False).open()
    else:
        _open(QFileDialog(parent, title, fileMode=QFileDialog.FileMode.Directory), take)


def choose_file(parent: QWidget, title: str, take: Take, kinds: str = WEIGHT_FILES) -> None:
    if engine := _remote_engine(parent):
        RemotePicker(parent, engine, title, take, files=True).open()
    else:
        _open(QFileDialog(parent, title, "", kinds, fileMode=QFileDialog.FileMode.ExistingFile), take)


def choose_local_files(parent: QWidget, title: str, take: Take, kinds: str) -> None:
    _open(QFileDialog(parent, title, "", kinds, fileMode=QFileDialog.FileMode.ExistingFiles), take)


def _remote_engine(widget: QWidget) -> Engine | None:
    """Every window that asks for a path has the engine."""
    engine: Engine = widget.window().engine  # type: ignore[attr-defined]
    return engine if engine.choice.host else None


def _open(dialog: QFileDialog, take: Take) -> None:
    # In the Hub cache, a part's name and its siblings are found at the link, not at its target.
    dialog.setOption(QFileDialog.Option.DontResolveSymlinks)
    dialog.setOption(QFileDialog.Option.HideNameFilterDetails)  # The patterns would widen the dialog.
    dialog.filesSelected.connect(lambda paths: list(map(take, paths)))
    dialog.finished.connect(dialog.deleteLater)
    dialog.open()


def dropped_paths(data: QMimeData) -> list[str]:
    """Files and folders, and links to Hub pages."""
    return [url.toLocalFile() or url.toString() for url in data.urls()]


class PathEdit(QLineEdit):
    picked = Signal()
    """A path has come from a dialog or a drop."""

    def __init__(self, name: str, hint: str = "A path, or a Hub id") -> None:
        super().__init__(placeholderText=hint)
        self.setAccessibleName(name)
        self._suggested = ""

    def suggest(self, path: str) -> None:
        """It stands until the user gives another."""
        if self.text() in ("", self._suggested):
            self.pick(path)
        self._suggested = path

    def pick(self, path: str) -> None:
        self.setText(path)
        self.picked.emit()

    def with_buttons(self, *, folders: bool = True, files: str | None = WEIGHT_FILES) -> QHBoxLayout:
        name = self.accessibleName()
        folder = [button("Folder…", lambda: choose_folder(self, name, self.pick))] if folders else []
        file = [button("File…", lambda: choose_file(self, name, self.pick, files))] if files else []
        return row((self, 1), *folder, *file)

    def dropEvent(self, event: QDropEvent) -> None:
        if paths := dropped_paths(event.mimeData()):
            self.pick(paths[0])
            event.acceptProposedAction()
        else:
            super().dropEvent(event)
