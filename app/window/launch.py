"""Starts the window, or explains why it cannot start. Qt is imported late, since importing it may be what fails."""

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

_COMMANDS_STILL_WORK = "All the other commands work without the window: see `weighbridge --help`."


def launch(paths: Sequence[str]) -> int:
    """Show the window with these paths open, and return the exit status when it closes."""
    if reason := _why_qt_cannot_start():
        print(f"The window cannot open: {reason}\n{_COMMANDS_STILL_WORK}", file=sys.stderr)
        return 1
    from PySide6.QtWidgets import QApplication

    app = QApplication(["weighbridge"])
    window = show_window(app)
    sys.excepthook = partial(_report_uncaught_exception, window)
    window.open(paths)
    if sys.platform == "darwin":
        from .shell.macos_open_events import FileOpenFilter

        app.installEventFilter(FileOpenFilter(window, window.open_bar.open_path))
    signal.signal(signal.SIGINT, lambda *_: window.close())
    return app.exec()


def show_window(app: "QApplication") -> "MainWindow":
    """Create the main window with the saved settings, show it, and start its engine."""
    gc.disable()  # Starting makes little garbage, but would trigger many collections.
    from weighbridge.app.client.engine_choice import EngineChoice
    from weighbridge.app.storage import log, settings
    from weighbridge.engine.api.errors import EngineUnavailable

    from . import garbage_collection, theme
    from .charts import preloading
    from .engine_client import EngineClient
    from .main_window import MainWindow

    log.start()
    app.setStyle("Fusion")
    app.setWindowIcon(theme.icon())
    theme.apply_palette(theme.saved_appearance())
    try:
        choice, problem = EngineChoice.parse(settings.engine()), None
    except ValueError as error:
        remedy = "The built-in engine is being used instead. Choose another in Settings."
        choice, problem = EngineChoice(), EngineUnavailable(str(error), remedy=remedy)
    window = MainWindow(EngineClient(choice))
    if problem:
        window.notice.show_finding(problem.finding)
    elif damage := settings.damage_warning():
        window.notice.show_finding(damage)
    theme.apply_style_sheet(window)
    app.styleHints().colorSchemeChanged.connect(window.apply_saved_appearance)
    window.show()
    window.engine.start()
    window.status_bar.identify_engine()
    window.engine.hold_events()  # To chart an early result, the window would have to wait for the chart library.
    window.engine.must_wait = preloading.is_building  # An event that needs those charts would build them all at once.
    resume_collecting = partial(garbage_collection.resume, window)
    preloading.preload(window, window.tabs.place_panels(), resume_collecting, window.engine.release_events)
    # While another thread decodes events, each call from Qt into Python waits this long for the GIL.
    sys.setswitchinterval(0.0005)
    return window


def _report_uncaught_exception(
    window: "MainWindow", kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    """Log an uncaught exception and show it in the window, since there may be no terminal to print it on."""
    from weighbridge.app.storage.log import LOGGER
    from weighbridge.engine.api.errors import InternalError, from_os_error

    LOGGER.error("Uncaught exception in the window", exc_info=(kind, error, trace))
    internal = InternalError(f"{kind.__name__}: {error}. The log has the traceback.")
    window.notice.show_finding((from_os_error(error) if isinstance(error, OSError) else internal).finding)


def _why_qt_cannot_start() -> str | None:
    """Return what is missing, or None. Left to itself, Qt would abort the process with a misleading message."""
    uses_x11 = (
        sys.platform == "linux" and not os.environ.get("QT_QPA_PLATFORM") and not os.environ.get("WAYLAND_DISPLAY")
    )
    if uses_x11 and not os.environ.get("DISPLAY"):
        return "there is no display."
    try:
        from PySide6 import QtWidgets  # noqa: F401 - this fails if libEGL or another system library is missing
        from PySide6.QtCore import QLibraryInfo

        if uses_x11:
            ctypes.CDLL(str(Path(QLibraryInfo.path(QLibraryInfo.LibraryPath.PluginsPath), "platforms", "libqxcb.so")))
    except (ImportError, OSError) as error:
        return f"{error}.\nInstall Qt's system libraries. In a source checkout, run scripts/system-libraries.sh."
    if uses_x11 and not _can_connect_to_display():
        return f"the display {os.environ['DISPLAY']} does not answer."
    return None


def _can_connect_to_display() -> bool:
    xcb = ctypes.CDLL("libxcb.so.1")
    xcb.xcb_connect.restype = ctypes.c_void_p
    connection = ctypes.c_void_p(xcb.xcb_connect(None, None))
    # Leave the connection open. An X server resets when its last client leaves, which would be just as Qt connects.
    return not xcb.xcb_connection_has_error(connection)
