"""Two lists of checkpoints to open: the recent paths, and the models in the engine's Hub cache."""

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QWidget

from weighbridge.app.present.text import printable
from weighbridge.app.storage import recents
from weighbridge.app.window.engine_client import EngineClient, JobHandle
from weighbridge.engine.api.requests import ListCached
from weighbridge.engine.api.results.machine import HubCache
from weighbridge.engine.util.units import format_size

from .containers import Card
from .labels import label, tooltip
from .layouts import column, row

_VISIBLE_ROWS = 5
_CACHE_LISTING_DELAY_MS = 300  # This lets a path from the command line be opened first.


class _PathList(Card):
    """A titled list, hidden while it is empty. `entries` maps each path to the text that is shown for it."""

    chosen = Signal(str)

    def __init__(self, title: str) -> None:
        super().__init__()
        self.entries: dict[str, str] = {}
        self.view = QListWidget()
        self.view.setAccessibleName(title)
        self.view.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.view.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.view.setCursor(Qt.CursorShape.PointingHandCursor)
        for signal in (self.view.itemClicked, self.view.itemActivated):
            signal.connect(lambda item: self.chosen.emit(list(self.entries)[self.view.row(item)]))
        self.set_content(column(label(title, "heading"), self.view, spacing=4))
        self.setFixedHeight((_VISIBLE_ROWS + 1) * (self.fontMetrics().height() + 4) + 26)

    def show_entries(self, entries: dict[str, str]) -> None:
        self.entries = entries
        self.view.clear()
        for path, text in entries.items():
            QListWidgetItem(printable(text), self.view).setToolTip(tooltip(path))
        self.setVisible(bool(entries))


class RecentLists(QWidget):
    """The recent paths and the Hub cache of the current engine, side by side. The File menu lists the same entries."""

    chosen = Signal(str)

    def __init__(self, engine: EngineClient) -> None:
        super().__init__()
        self._engine = engine
        self._job: JobHandle | None = None
        self.recent, self.cached = _PathList("Recent"), _PathList("In the Hub cache")
        self.recent.chosen.connect(self.chosen)
        self.cached.chosen.connect(self.chosen)
        self.setLayout(row((self.recent, 1), (self.cached, 1), spacing=10))
        self._listing_timer = QTimer(self, singleShot=True, interval=_CACHE_LISTING_DELAY_MS)
        self._listing_timer.timeout.connect(self.refresh_cached)
        self._reload()
        engine.switched.connect(self._reload)

    def add_recent(self, path: str) -> None:
        recents.add(self._engine.choice.host, path)
        self._show_recent()

    def clear_recent(self) -> None:
        recents.clear(self._engine.choice.host)
        self._show_recent()

    def refresh_cached(self) -> None:
        """Ask the engine, in the background, which models its Hub cache holds."""
        if self._job:
            self._job.abandon()
        self._job = self._engine.submit(ListCached(), background=True)
        self._job.done.connect(self._show_cached)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._listing_timer.start()

    def _reload(self) -> None:
        self._show_recent()
        self.cached.show_entries({})
        self._listing_timer.start()

    def _show_recent(self) -> None:
        self.recent.show_entries({path: path for path in recents.paths(self._engine.choice.host)})

    def _show_cached(self, cache: HubCache) -> None:
        self.cached.show_entries({each.path: f"{each.name} · {format_size(each.size_bytes)}" for each in cache.models})
