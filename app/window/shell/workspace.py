"""Keeps the panels' open items and forms from one launch to the next, and from one visit to a host to the next."""

from weighbridge.app.storage import panel_states
from weighbridge.app.storage.log import LOGGER
from weighbridge.app.window.engine_client import EngineClient

from .panel_tabs import PanelTabs


class Workspace:
    """The panels' stored states for the engine's host. They are restored once, and saved only after that."""

    def __init__(self, engine: EngineClient, tabs: PanelTabs) -> None:
        self._engine, self._panels = engine, tabs.panels.values()
        self._host, self._is_restored = engine.choice.host, False
        engine.switched.connect(self._leave_host)  # This comes before `host_changed`, which empties the panels.
        engine.host_changed.connect(self.restore)

    def restore(self) -> None:
        """Give each panel its stored state, unless that has been done already."""
        if self._is_restored:
            return
        self._is_restored, states = True, panel_states.load(self._host)
        for panel in self._panels:
            if state := states.get(panel.name):
                try:
                    panel.restore_state(state)
                except Exception:  # The user may have edited the file, and no value in it may stop the start-up.
                    LOGGER.warning("The stored state of the %s panel was not restored", panel.name, exc_info=True)

    def save(self) -> None:
        if self._is_restored:
            panel_states.save(self._host, {panel.name: panel.saved_state() for panel in self._panels})

    def _leave_host(self) -> None:
        if self._engine.choice.host != self._host:
            self.save()
            self._host, self._is_restored = self._engine.choice.host, False
