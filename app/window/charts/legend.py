"""The legend of a chart."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel

from weighbridge.app.present.text import escape_html

LegendEntry = tuple[str, str, str]
"""A colour, a symbol and a name."""


class Legend(QLabel):
    """A chart's legend. It is a label outside the plot, so it never hides data."""

    keeps_entries_whole = False
    """Whether lines wrap only between entries."""

    def __init__(self) -> None:
        super().__init__(textFormat=Qt.TextFormat.RichText)

    def show_entries(self, *entries: LegendEntry) -> None:
        html = (f"<b style='color:{colour}'>{symbol}</b>&nbsp;{escape_html(name)}" for colour, symbol, name in entries)
        self.setText(" &nbsp; ".join(f"<nobr>{entry}</nobr>" if self.keeps_entries_whole else entry for entry in html))
