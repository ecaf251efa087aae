"""Push buttons, and what the Enter key does outside dialogs."""

from collections.abc import Callable

from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QPushButton, QWidget


def button(text: str, on_click: Callable[[], object], role: str = "") -> QPushButton:
    """Create a button. `role` selects its style in style.qss: `primary`, `quiet`, `small` or `narrow`."""
    widget = _Button(text)
    widget.setProperty("role", role)
    widget.clicked.connect(lambda: on_click())
    return widget


def highlight(widget: QPushButton, is_primary: bool) -> None:
    """Give a button the `primary` role, or no role, and restyle it if that is a change."""
    if widget.property("role") != (role := "primary" if is_primary else ""):
        widget.setProperty("role", role)
        widget.style().unpolish(widget)
        widget.style().polish(widget)


def on_enter(form: QWidget, submit: Callable[[], object]) -> None:
    """Call `submit` when Enter is pressed in any of the form's controls that does not handle that key itself."""
    key_filter = _EnterKeyFilter(form)
    key_filter.pressed.connect(submit)
    form.installEventFilter(key_filter)


class _Button(QPushButton):
    """A button that Enter clicks while it has the focus. A plain QPushButton does that only inside a dialog."""

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if not _is_enter(event):
            super().keyPressEvent(event)
        elif not event.isAutoRepeat():
            self.click()


class _EnterKeyFilter(QObject):
    pressed = Signal()

    def eventFilter(self, _watched: QObject, event: QEvent) -> bool:
        if not (isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress and _is_enter(event)):
            return False
        if not event.isAutoRepeat():
            self.pressed.emit()
        event.accept()
        return True


def _is_enter(event: QKeyEvent) -> bool:
    return event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
