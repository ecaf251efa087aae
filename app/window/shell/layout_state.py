"""The window's size and arrangement, which settings.json keeps from one launch to the next."""

from contextlib import suppress

import msgspec
from PySide6.QtCore import QByteArray
from PySide6.QtWidgets import QWidget

from weighbridge.app.storage import settings
from weighbridge.app.window.panels.adapter.panel import AdapterPanel
from weighbridge.app.window.panels.model.panel import ModelPanel
from weighbridge.engine.api.errors import CannotWrite

from .menus import Menus
from .panel_tabs import PanelTabs


class _Layout(msgspec.Struct):
    """The stored layout. Each `_share` is the tensor tree's fraction of that panel's width.

    `geometry` is in Qt's own format, so that Qt moves the window if its screen is no longer connected.
    """

    geometry: bytes = b""
    panel: str = "Model"
    model_share: float = 0
    adapter_share: float = 0
    memory_shown: bool = True
    log_shown: bool = False


def restore(window: QWidget, tabs: PanelTabs, menus: Menus) -> None:
    """Apply the stored layout, or the default one if none is stored or it is invalid."""
    layout = _Layout()
    with suppress(msgspec.ValidationError):
        layout = msgspec.convert(settings.load().get("layout"), _Layout)
    window.restoreGeometry(QByteArray(layout.geometry))
    model, adapter = tabs.panel_of(ModelPanel), tabs.panel_of(AdapterPanel)
    tabs.setCurrentWidget(tabs.panels.get(layout.panel, model))
    for panel, share in ((model, layout.model_share), (adapter, layout.adapter_share)):
        if 0 < share < 1:
            panel.set_tree_share(share)
    menus.show_memory.setChecked(layout.memory_shown)
    menus.show_log.setChecked(layout.log_shown)


def save(window: QWidget, tabs: PanelTabs, menus: Menus) -> None:
    """Store the layout. A failure to write is ignored, so that closing the window never shows an error."""
    layout = _Layout(
        bytes(window.saveGeometry().data()),
        tabs.current.name,
        tabs.panel_of(ModelPanel).tree_share,
        tabs.panel_of(AdapterPanel).tree_share,
        menus.show_memory.isChecked(),
        menus.show_log.isChecked(),
    )
    with suppress(CannotWrite):
        settings.save(layout=msgspec.to_builtins(layout))
