"""What is at hand to open: the recent paths, and the models in the engine's Hub cache."""

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QWidget

from weighbridge.app.present.text import printable
from weighbridge.app.storage import recents
from weighbridge.app.window.engine_client import Engine, JobHandle
from weighbridge.app.window.widgets.basic import Card, column, label, row, tooltip
from weighbridge.engine.api.requests import ListCached
from weighbridge.engine.api.results.machine import HubCache
from weighbridge.engine.util.units import format_size

Entries = dict[str, str]
"""The words for each path."""
_ROWS = 6
_AFTER_START_MS = 300


class _List(Card):
    def __init__(self, title: str, chosen: "Shelf") -> None:
        super().__init__()
        self.entries: Entries = {}
        self.view = QListWidget()
        self.view.setAccessibleName(title)
        self.view.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.view.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.view.setCursor(Qt.CursorShape.PointingHandCursor)
        for signal in (self.view.itemClicked, self.view.itemActivated):
            signal.connect(lambda item: chosen.chosen.emit(list(self.entries)[self.view.row(item)]))
        self.fill(column(label(title, "heading"), self.view, spacing=4))
        self.setFixedSize(
            62 * self.fontMetrics().averageCharWidth(), (_ROWS + 1) * (self.fontMetrics().height() + 4) + 26
        )

    def show_entries(self, entries: Entries) -> None:
        self.entries = entries
        self.view.clear()
        for path, words in entries.items():
            QListWidgetItem(printable(words), self.view).setToolTip(tooltip(path))
        self.setVisible(bool(entries))


class Shelf(QWidget):
    chosen = Signal(str)

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._engine = engine
        self._job: JobHandle | None = None
        self.recent, self.cached = _List("Recent", self), _List("In the Hub cache", self)
        self.setLayout(row(None, self.recent, self.cached, None, spacing=10))
        self._soon = QTimer(self, singleShot=True, interval=_AFTER_START_MS)  # After whatever is being opened.
        self._soon.timeout.connect(self.look_in_cache)
        self._forget()
        engine.switched.connect(self._forget)

    def remember(self, path: str) -> None:
        recents.add(self._engine.choice.host, path)
        self._show_recent()

    def clear_recent(self) -> None:
        recents.clear(self._engine.choice.host)
        self._show_recent()

    def look_in_cache(self) -> None:
        if self._job:
            self._job.abandon()
        self._job = self._engine.submit(ListCached(), background=True)
        self._job.done.connect(self._show_cached)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._soon.start()

    def _forget(self) -> None:
        self._show_recent()
        self.cached.show_entries({})
        self._soon.start()

    def _show_recent(self) -> None:
        self.recent.show_entries({path: path for path in recents.paths(self._engine.choice.host)})

    def _show_cached(self, cache: HubCache) -> None:
        self.cached.show_entries({each.path: f"{each.name} · {format_size(each.size_bytes)}" for each in cache.models})
