"""Tab goes through the controls as they are laid out, and not, as Qt has it, as they were made."""

from collections.abc import Iterator

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLayout, QTabWidget, QWidget


def move_focus(*parts: QWidget, forward: bool) -> None:
    controls = [control for part in parts for control in _controls(part)]
    at = next((number for number, control in enumerate(controls) if control.hasFocus()), -1 if forward else 0)
    reason = Qt.FocusReason.TabFocusReason if forward else Qt.FocusReason.BacktabFocusReason
    controls[(at + (1 if forward else -1)) % len(controls)].setFocus(reason)


def _controls(widget: QWidget) -> Iterator[QWidget]:
    if not (widget.isVisible() and widget.isEnabled()) or widget.isWindow():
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
