"""Makes the Tab key visit controls in the order in which they appear, instead of Qt's order of creation.

The order comes from the widgets' geometry, because asking a layout for its items makes PySide treat them as deleted.
"""

from collections.abc import Iterator

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QTabWidget, QWidget


def move_focus(window: QWidget, *, forward: bool) -> bool:
    """Focus the next or the previous control. Return False if none has the focus, as when it was just disabled."""
    controls = list(_controls(window))
    current = next((number for number, control in enumerate(controls) if control.hasFocus()), None)
    if current is not None:
        step, reason = (1, Qt.FocusReason.TabFocusReason) if forward else (-1, Qt.FocusReason.BacktabFocusReason)
        controls[(current + step) % len(controls)].setFocus(reason)
    return current is not None


def _controls(parent: QWidget) -> Iterator[QWidget]:
    children = (each for each in parent.children() if isinstance(each, QWidget))
    reachable = [each for each in children if each.isVisible() and each.isEnabled() and not each.isWindow()]
    for child in _in_reading_order(reachable):
        if child.focusPolicy() & Qt.FocusPolicy.TabFocus and not isinstance(child, QTabWidget):
            yield child
        else:
            yield from _controls(child)


def _in_reading_order(widgets: list[QWidget]) -> list[QWidget]:
    """Sort widgets by splitting them at the first horizontal gap, or else the first vertical gap, recursively."""
    for start, length in ((QWidget.y, QWidget.height), (QWidget.x, QWidget.width)):
        ordered = sorted(widgets, key=start)
        for cut in range(1, len(ordered)):
            if max(start(each) + length(each) for each in ordered[:cut]) <= start(ordered[cut]):
                return _in_reading_order(ordered[:cut]) + _in_reading_order(ordered[cut:])
    return sorted(widgets, key=lambda each: (each.geometry().bottom() // 16, each.x()))
