"""The window's layout, kept between runs."""

from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
from PySide6.QtCore import QByteArray

from weighbridge.app.storage import settings
from weighbridge.engine.api.errors import CannotWrite

if TYPE_CHECKING:
    from weighbridge.app.window.main_window import MainWindow


class _Layout(msgspec.Struct):
    """`geometry` is Qt's, which sees to a screen that has gone. A share is the tensor tree's, of the width."""

    geometry: bytes = b""
    panel: str = "Model"
    model_share: float = 0
    adapter_share: float = 0
    memory_shown: bool = True
    log_shown: bool = False


def restore(window: "MainWindow") -> None:
    layout = _Layout()
    with suppress(msgspec.ValidationError):
        layout = msgspec.convert(settings.load().get("layout"), _Layout)
    window.restoreGeometry(QByteArray(layout.geometry))
    window.tabs.setCurrentWidget(window.panels.get(layout.panel, window.model))
    for panel, share in ((window.model, layout.model_share), (window.adapter, layout.adapter_share)):
        if 0 < share < 1:
            panel.set_share(share)
    window.menus.memory.setChecked(layout.memory_shown)
    window.menus.log.setChecked(layout.log_shown)


def keep(window: "MainWindow") -> None:
    layout = _Layout(
        bytes(window.saveGeometry().data()),
        list(window.panels)[window.tabs.currentIndex()],
        window.model.share,
        window.adapter.share,
        window.menus.memory.isChecked(),
        window.menus.log.isChecked(),
    )
    with suppress(CannotWrite):  # Nobody wants a complaint in return for closing a window.
        settings.save(layout=msgspec.to_builtins(layout))
