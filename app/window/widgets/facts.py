"""A checkpoint's summary: a row of values, each under its label."""

from PySide6.QtWidgets import QGridLayout, QWidget

from .labels import ElidedLabel, label


class Facts(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, str] = {}
        self._grid = QGridLayout(self)
        self._grid.setHorizontalSpacing(26)
        self._grid.setVerticalSpacing(0)
        self._grid.setContentsMargins(0, 0, 0, 0)

    def show_facts(self, facts: list[tuple[str, str]]) -> None:
        self.values = dict(facts)
        while item := self._grid.takeAt(0):
            if widget := item.widget():
                widget.hide()
                widget.deleteLater()
        for number in range(self._grid.columnCount()):
            self._grid.setColumnStretch(number, 0)
        for number, (name, value) in enumerate(facts):
            # Only the last value can be long, so it gets the remaining width.
            shown = ElidedLabel("heading") if number == len(facts) - 1 else label(role="heading")
            shown.setText(value if isinstance(shown, ElidedLabel) else value[:48])
            self._grid.addWidget(label(name, "muted"), 0, number)
            self._grid.addWidget(shown, 1, number)
        self._grid.setColumnStretch(len(facts) - 1, 1)
