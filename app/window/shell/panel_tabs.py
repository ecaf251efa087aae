"""The tabs that hold the panels."""

from functools import partial
from typing import TypeVar

from weighbridge.app.present.text import SYMBOLS
from weighbridge.app.window.panels.common.checkpoint_panel import CheckpointPanel
from weighbridge.app.window.panels.common.panel import Panel, PanelContext
from weighbridge.app.window.panels.common.saved_results_bar import SavedResultsBar
from weighbridge.app.window.panels.registry import PANELS
from weighbridge.app.window.widgets.containers import Tabs

_Panel = TypeVar("_Panel", bound=Panel)


class PanelTabs(Tabs):
    """One tab for each registered panel. `panels` has them by name, in the order of the tabs."""

    def __init__(self, context: PanelContext) -> None:
        super().__init__("Panels")
        self.panels = {panel_class.name: panel_class(context) for panel_class in PANELS}
        for panel in self.panels.values():
            panel.setContentsMargins(0, 8, 0, 0)
            panel.errors_changed.connect(partial(self._mark_errors, panel))
            self.addTab(panel, panel.name)
        context.panel_requested.connect(lambda name: self.setCurrentWidget(self.panels[name]))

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

    def _mark_errors(self, panel: Panel, has_errors: bool) -> None:
        self.setTabText(self.indexOf(panel), f"{panel.name}  {SYMBOLS['error']} errors" if has_errors else panel.name)
