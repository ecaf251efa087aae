"""Saves and restores what an input widget shows, so that a form is the same after a restart."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QComboBox, QLineEdit

Input = QCheckBox | QComboBox | QLineEdit


def shown_in(widget: Input) -> str | bool:
    """Return a widget's text, or whether it is ticked."""
    if isinstance(widget, QCheckBox):
        return widget.isChecked()
    return widget.currentText() if isinstance(widget, QComboBox) else widget.text()


def restore(widget: Input, saved: object) -> None:
    """Show what `shown_in` returned. A value of the wrong type, or one that a list does not offer, changes nothing."""
    match widget, saved:
        case QCheckBox() as box, bool(is_ticked):
            box.setChecked(is_ticked)
        case QLineEdit() as line, str(text):
            line.setText(text)
        case QComboBox() as choices, str(text):
            entry = choices.model().index(choices.findText(text), 0)
            if choices.isEditable() or entry.flags() & Qt.ItemFlag.ItemIsSelectable:  # A heading is not selectable.
                choices.setCurrentText(text)
