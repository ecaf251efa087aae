"""The tabs that hold the panels."""

from collections.abc import Iterator
from functools import partial
from typing import TypeVar

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QWidget

from weighbridge.app.present.text import SYMBOLS
from weighbridge.app.window.panels.common.checkpoint_panel import CheckpointPanel
from weighbridge.app.window.panels.common.panel import Panel, PanelContext
from weighbridge.app.window.panels.common.saved_results_bar import SavedResultsBar
from weighbridge.app.window.panels.registry import PANELS
from weighbridge.app.window.widgets.containers import Tabs

_Panel = TypeVar("_Panel", bound=Panel)


class PanelTabs(Tabs):
    """One tab for each registered panel. `panels` has them by name, in the order of the tabs.

    Styling the hidden panels would delay the first paint. So a tab has an empty page until it is first selected, or
    until `place_panels` reaches it.
    """

    def __init__(self, context: PanelContext) -> None:
        super().__init__("Panels")
        self.panels = {panel_class.name: panel_class(context) for panel_class in PANELS}
        for panel in self.panels.values():
            panel.setContentsMargins(0, 8, 0, 0)
            panel.errors_changed.connect(partial(self._mark_errors, panel))
            self.addTab(QWidget(), panel.name)
        self._place(0)
        self.currentChanged.connect(self._place)
        context.panel_requested.connect(lambda name: self.setCurrentWidget(self.panels[name]))

    def place_panels(self) -> Iterator[None]:
        """Put every panel in its tab, and yield after each one."""
        return map(self._place, range(self.count()))

    def setCurrentWidget(self, panel: QWidget) -> None:
        self.setCurrentIndex(self._index_of(panel))

    def panel_of(self, panel_class: type[_Panel]) -> _Panel:
        """Return the window's one instance of this panel class."""
        panel = self.panels[panel_class.name]
        assert isinstance(panel, panel_class)
        return panel

    @property
    def current(self) -> Panel:
        return list(self.panels.values())[self.currentIndex()]

    def current_checkpoint_panel(self) -> CheckpointPanel | None:
        """Return the current panel, if a checkpoint is open in it."""
        panel = self.current
        return panel if isinstance(panel, CheckpointPanel) and panel.state.inspection else None

    def current_results_to_save(self) -> SavedResultsBar | None:
        """Return the Save and Open buttons of the current panel, if it has results that can be saved."""
        bar = self.current.findChild(SavedResultsBar)
        return bar if bar and bar.comparison.can_save else None

    def has_results(self) -> bool:
        """Return whether any panel has something to put in a report."""
        return any(panel.sections() for panel in self.panels.values())

    def _index_of(self, panel: QWidget) -> int:
        return list[QWidget](self.panels.values()).index(panel)

    def _place(self, index: int) -> None:
        panel, page, current = list(self.panels.values())[index], self.widget(index), self.currentIndex()
        if page and page is not panel:
            with QSignalBlocker(self):
                self.insertTab(index, panel, self.tabText(index))
                self.setCurrentIndex(current if current <= index else current + 1)
                self.removeTab(index + 1)
            self._on_page_changed()
            page.deleteLater()
            if self.isVisible():
                panel.ensurePolished()

    def _mark_errors(self, panel: Panel, has_errors: bool) -> None:
        self.setTabText(self._index_of(panel), f"{panel.name}  {SYMBOLS['error']} errors" if has_errors else panel.name)
