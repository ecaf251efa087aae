"""Tab goes through the controls as they are laid out, and not, as Qt has it, as they were made.

It goes by geometry: asking a layout for its items has PySide take their widgets for deleted.
"""

from collections.abc import Iterator

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QTabWidget, QWidget


def move_focus(window: QWidget, *, forward: bool) -> bool:
    """False if the focus is on no control, as when that one has just been disabled."""
    controls = list(_controls(window))
    at = next((number for number, control in enumerate(controls) if control.hasFocus()), None)
    if at is not None:
        step, reason = (1, Qt.FocusReason.TabFocusReason) if forward else (-1, Qt.FocusReason.BacktabFocusReason)
        controls[(at + step) % len(controls)].setFocus(reason)
    return at is not None


def _controls(parent: QWidget) -> Iterator[QWidget]:
    children = (each for each in parent.children() if isinstance(each, QWidget))
    for child in _as_read([each for each in children if each.isVisible() and each.isEnabled() and not each.isWindow()]):
        if child.focusPolicy() & Qt.FocusPolicy.TabFocus and not isinstance(child, QTabWidget):
            yield child
        else:
            yield from _controls(child)


def _as_read(widgets: list[QWidget]) -> list[QWidget]:
    """Cut in two at the first gap from the top, or else from the left, and so on."""
    for start, length in ((QWidget.y, QWidget.height), (QWidget.x, QWidget.width)):
        ordered = sorted(widgets, key=start)
        for cut in range(1, len(ordered)):
            if max(start(each) + length(each) for each in ordered[:cut]) <= start(ordered[cut]):
                return _as_read(ordered[:cut]) + _as_read(ordered[cut:])
    return sorted(widgets, key=lambda each: (each.geometry().bottom() // 16, each.x()))
