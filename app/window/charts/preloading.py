"""Imports NumPy and pyqtgraph once the window is up, without stalling it. They are a third of its start-up time."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from importlib import import_module
from itertools import chain

from PySide6.QtCore import QObject, QTimer
from shiboken6 import isValid

_PLOT_MODULE = f"{__package__}.plot_widget"
_QT_MODULES = ("QtCore", "QtGui", "QtWidgets", "QtSvg", "QtOpenGL", "QtOpenGLWidgets", "QtTest")
"""The modules of Qt that pyqtgraph imports."""
_SLICE_SECONDS, _POLL_MS, _TURN_MS = 0.008, 20, 2
_FIRST_PAINT_MS = 50
"""How long loading waits, so that it does not delay the window's first paint."""
_queue: deque[tuple[QObject, Callable[[], object]]] = deque()


def preload(owner: QObject, first: Iterator[object], *afterwards: Callable[[], object]) -> None:
    """Start loading the chart library, and call `afterwards` when that ends, even in failure. Use the GUI thread.

    `first` is other work that has waited for the first paint. It is advanced between events until it ends.

    PySide builds each of Qt's classes when it is first used, which two threads must not do at once, and pyqtgraph uses
    nearly all of them. So they are built here, a few between events, before another thread imports the rest.
    """

    def build_some() -> None:
        deadline = time.monotonic() + _SLICE_SECONDS
        if any(time.monotonic() > deadline for _ in work):
            QTimer.singleShot(1, owner, build_some)
        else:
            importer.start()
            finish()

    def finish() -> None:
        if importer.is_alive():
            QTimer.singleShot(_POLL_MS, owner, finish)
        else:
            for function in afterwards:
                function()

    work = chain(first, _qt_classes())
    importer = threading.Thread(target=import_module, args=[_PLOT_MODULE], name="chart library")
    if is_loaded():
        list(first)
        finish()
    else:
        QTimer.singleShot(_FIRST_PAINT_MS, owner, build_some)


def is_loaded() -> bool:
    """Return whether a chart can be built without waiting for an import."""
    return hasattr(sys.modules.get(_PLOT_MODULE), "Plot")


def build_in_turn(owner: QObject, *steps: Callable[[], object]) -> None:
    """Queue steps that each get a turn of the event loop once charts can be built, unless `owner` is deleted first.

    A plot takes about 10 ms to build, so several in one turn would stall the window.
    """
    if not _queue:
        QTimer.singleShot(_TURN_MS, _take_step)
    _queue.extend((owner, step) for step in steps)


def is_building() -> bool:
    """Return whether queued steps are being run."""
    return bool(_queue) and is_loaded()


def _take_step() -> None:
    if not is_loaded():
        QTimer.singleShot(_POLL_MS, _take_step)
        return
    owner, step = _queue[0]
    try:
        if isValid(owner):
            step()
    finally:
        _queue.popleft()
        if _queue:
            QTimer.singleShot(_TURN_MS, _take_step)


def _qt_classes() -> Iterator[object]:
    for module_name in _QT_MODULES:
        try:
            module = import_module(f"PySide6.{module_name}")
        except ImportError:  # pyqtgraph does without those that an installer leaves out.
            continue
        yield from (getattr(module, name) for name in dir(module))
