"""Starts the window, or says plainly why it cannot."""

import ctypes
import gc
import os
import signal
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PySide6.QtWidgets import QApplication

    from .main_window import MainWindow

_WITHOUT_WINDOW = "Every other command works without it: see `weighbridge --help`."


def launch(paths: Sequence[str]) -> int:
    if obstacle := _obstacle():
        print(f"The window cannot open: {obstacle}\n{_WITHOUT_WINDOW}", file=sys.stderr)
        return 1
    from PySide6.QtWidgets import QApplication

    app = QApplication(["weighbridge"])
    window = show_window(app)
    sys.excepthook = partial(_tell_fault, window)
    window.open(paths)
    if sys.platform == "darwin":
        from .shell.macos_open_events import OpenRequests

        app.installEventFilter(OpenRequests(window))
    signal.signal(signal.SIGINT, lambda *_: window.close())
    return app.exec()


def show_window(app: "QApplication") -> "MainWindow":
    gc.disable()  # Start-up makes little garbage, and a later collection need not walk what Qt and pyqtgraph define.
    from weighbridge.app.client.engine_choice import EngineChoice
    from weighbridge.app.storage import log, settings
    from weighbridge.engine.api.errors import EngineUnavailable

    from . import theme
    from .engine_client import Engine
    from .main_window import MainWindow

    log.start()
    app.setStyle("Fusion")
    app.setWindowIcon(theme.icon())
    theme.apply_palette(theme.appearance())
    try:
        choice, problem = EngineChoice.parse(settings.engine()), None
    except ValueError as error:
        choice, problem = (
            EngineChoice(),
            EngineUnavailable(str(error), remedy="The built-in one is in use: see Settings."),
        )
    window = MainWindow(Engine(choice))
    if problem:
        window.notice.tell(problem.finding)
    elif damage := settings.damage_warning():
        window.notice.tell(damage)
    theme.apply_style_sheet(window)
    app.styleHints().colorSchemeChanged.connect(window.follow_system)
    window.show()
    window.engine.start()
    window.engine_bar.ask()
    gc.freeze()
    gc.enable()
    # While events are being decoded, the GUI thread waits this long each time that Qt calls into Python.
    sys.setswitchinterval(0.0005)
    return window


def _tell_fault(
    window: "MainWindow", kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    """Started from a menu, the program has no terminal to print it on."""
    from weighbridge.app.storage.log import LOGGER
    from weighbridge.engine.api.errors import InternalError, from_os_error

    LOGGER.error("A fault in the window", exc_info=(kind, error, trace))
    fault = InternalError(f"{kind.__name__}: {error}. The log has more.")
    window.notice.tell((from_os_error(error) if isinstance(error, OSError) else fault).finding)


def _obstacle() -> str | None:
    """Qt aborts the process on these, with a message that misleads."""
    uses_x11 = (
        sys.platform == "linux" and not os.environ.get("QT_QPA_PLATFORM") and not os.environ.get("WAYLAND_DISPLAY")
    )
    if uses_x11 and not os.environ.get("DISPLAY"):
        return "there is no display."
    try:
        from PySide6 import QtWidgets  # noqa: F401 - it needs libEGL and more
        from PySide6.QtCore import QLibraryInfo

        if uses_x11:
            ctypes.CDLL(str(Path(QLibraryInfo.path(QLibraryInfo.LibraryPath.PluginsPath), "platforms", "libqxcb.so")))
    except (ImportError, OSError) as error:
        return f"{error}.\nInstall Qt's system libraries: in a clone, scripts/system-libraries.sh does that."
    if uses_x11 and not _display_answers():
        return f"the display {os.environ['DISPLAY']} does not answer."
    return None


def _display_answers() -> bool:
    xcb = ctypes.CDLL("libxcb.so.1")
    xcb.xcb_connect.restype = ctypes.c_void_p
    connection = ctypes.c_void_p(xcb.xcb_connect(None, None))
    # Left open: an X server with no other client resets itself when its last one leaves, just as Qt connects.
    return not xcb.xcb_connection_has_error(connection)
