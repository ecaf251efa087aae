"""A tree of plain text with a search box, in which the rows that findings name are marked."""

from collections.abc import Sequence

from PySide6.QtGui import QColor
from PySide6.QtWidgets import QLineEdit, QTreeWidget, QTreeWidgetItem, QWidget

from weighbridge.app.present.text import SYMBOLS, printable
from weighbridge.app.present.window_wording import for_window
from weighbridge.app.window import theme
from weighbridge.app.window.widgets.labels import ElidedLabel, tooltip
from weighbridge.app.window.widgets.layouts import column
from weighbridge.engine.api.findings import Finding


class SearchableTree(QWidget):
    """A search keeps the rows that contain its text, their ancestors and their descendants."""

    def __init__(self, subject: str, headers: Sequence[str]) -> None:
        super().__init__()
        self.search = QLineEdit(placeholderText=f"Search {subject}", clearButtonEnabled=True)
        self.search.setAccessibleName(f"Search {subject}")
        self.tree, self.footer = QTreeWidget(), ElidedLabel("muted")
        self.tree.setAccessibleName(subject.capitalize())
        self.tree.setHeaderLabels(headers)
        self.tree.setUniformRowHeights(True)
        self.tree.setIndentation(14)
        self._summary = ""
        self.search.textChanged.connect(self._filter)
        self.setLayout(column(self.search, (self.tree, 1), self.footer, spacing=4))

    def show_items(self, items: Sequence[QTreeWidgetItem], marked: Sequence[QTreeWidgetItem], summary: str) -> None:
        """Replace the rows, apply the search to them, and bring the `marked` ones into view."""
        self._summary = summary
        self.tree.clear()
        self.tree.addTopLevelItems(items)
        for item in items:
            item.setExpanded(True)
        self._filter()
        self.tree.scrollToTop()
        for item in reversed(marked):
            self.tree.scrollToItem(item)  # This also expands its ancestors.

    def _filter(self) -> None:
        text = self.search.text().strip().casefold()
        has_match = _show_matches(self.tree.invisibleRootItem(), text)
        self.footer.setText(self._summary if has_match or not text else "Nothing matches the search.")


def _show_matches(parent: QTreeWidgetItem, text: str) -> bool:
    """Hide the descendants that have nothing to do with `text`, and return whether any child is left."""
    is_any_left = False
    for item in filter(None, map(parent.child, range(parent.childCount()))):
        matches = not text or any(text in item.text(number).casefold() for number in range(item.columnCount()))
        is_left = _show_matches(item, "" if matches else text) or matches
        item.setHidden(not is_left)
        if text and is_left:
            item.setExpanded(True)
        is_any_left |= is_left
    return is_any_left


def new_item(cells: Sequence[str], finding: Finding | None = None) -> QTreeWidgetItem:
    """Create a row. If a finding names it, it has that finding's symbol and colour, and its message as a tooltip."""
    item = QTreeWidgetItem([*map(printable, cells)])
    if finding:
        item.setText(0, f"{SYMBOLS[finding.severity]} {item.text(0)}")
        for number in range(len(cells)):
            item.setForeground(number, QColor(theme.colours().for_severity(finding.severity)))
            item.setToolTip(number, tooltip(for_window(finding.message), wrap=True))
    return item
