"""Drags files or text onto a window, with the events that Qt makes of a drag from another program."""

from pathlib import Path

from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDragMoveEvent, QDropEvent
from PySide6.QtWidgets import QApplication


def drag(window, *items, onto=None, kinds=(QDragEnterEvent, QDragMoveEvent)):
    """Hold files (each a `Path`) or one string over the middle of a widget, and return the last event's action."""
    data, onto = QMimeData(), onto or window
    if isinstance(items[0], Path):
        data.setUrls(list(map(QUrl.fromLocalFile, items)))
    else:
        data.setText(*items)
    point = onto.mapTo(window, QPointF(onto.width() / 2, onto.height() / 2))
    actions = Qt.DropAction.CopyAction | Qt.DropAction.MoveAction
    for kind in kinds:
        event = kind(point, actions, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.ShiftModifier)
        QApplication.sendEvent(window.windowHandle(), event)
    return event.dropAction()


def drop(window, *items, onto=None):
    return drag(window, *items, onto=onto, kinds=(QDragEnterEvent, QDragMoveEvent, QDropEvent))
