"""Tab goes through the controls as they are laid out, and not, as Qt has it, as they were made."""

from collections.abc import Iterator
from itertools import pairwise

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLayout, QTabWidget, QWidget


def follow_layout(*parts: QWidget) -> None:
    for earlier, later in pairwise(control for part in parts for control in _controls(part)):
        QWidget.setTabOrder(earlier, later)


def _controls(widget: QWidget) -> Iterator[QWidget]:
    if not widget.isVisible():
        return
    if widget.focusPolicy() & Qt.FocusPolicy.TabFocus and not isinstance(widget, QTabWidget):
        yield widget
        return
    laid_out = list(_widgets(widget.layout()))
    others = [each for each in widget.children() if isinstance(each, QWidget) and each not in laid_out]
    for child in (*laid_out, *sorted(others, key=lambda each: (each.y() // 16, each.x()))):
        yield from _controls(child)


def _widgets(layout: QLayout | None) -> Iterator[QWidget]:
    for item in filter(None, map(layout.itemAt, range(layout.count()))) if layout is not None else ():
        widget = item.widget()
        yield from _widgets(item.layout()) if widget is None else [widget]
