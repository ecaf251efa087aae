"""The searchable tree of tensors. A group's rows are created only when it is expanded."""

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QColor, QKeySequence, QShortcut
from PySide6.QtWidgets import QCheckBox, QHeaderView, QLineEdit, QTreeWidget, QTreeWidgetItem

from weighbridge.app.present import text
from weighbridge.app.state.tensor_index import Node, TensorTable, TensorTree
from weighbridge.app.window import theme
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.labels import ElidedLabel, label, tooltip
from weighbridge.app.window.widgets.layouts import column, row
from weighbridge.engine.util.units import format_count, format_shape, format_size, plural

# Each column's title, and a sample of the widest text that it must hold.
_COLUMNS = {"Tensor": "", "Shape": "[000000, 00000]", "Type": "bfloat16", "Params": "000.0M", "Size": "00.0 MiB"}
_VALUES_COLUMN = len(_COLUMNS)
_MAX_AUTO_EXPANDED_ROWS = 60
_MIN_TREE_LINES = 8
_TYPING_PAUSE_MS = 120


class _Item(QTreeWidgetItem):
    node: Node


class TensorBrowser(Card):
    row_selected = Signal(int)
    """Carries the selected tensor's row in the `TensorTable`."""

    def __init__(self) -> None:
        super().__init__()
        self.table = TensorTable()
        self._index = TensorTree(self.table, ())
        self.search = QLineEdit(placeholderText="Search tensors", clearButtonEnabled=True)
        self.search.setAccessibleName("Search tensors")
        self.only_non_finite = QCheckBox("Only NaN and Inf")
        self.total, self.detail = label(role="muted"), ElidedLabel("muted")
        self.tree = self._make_tree()
        self.set_content(
            column(row((self.search, 1), self.only_non_finite), (self.tree, 1), row((self.detail, 1), self.total))
        )

        self._typing_timer = QTimer(self, singleShot=True, interval=_TYPING_PAUSE_MS)
        self._typing_timer.timeout.connect(self._filter)
        self.search.textChanged.connect(lambda: self._typing_timer.start())
        self.only_non_finite.clicked.connect(self._filter)
        for key in ("Down", "Return"):
            shortcut = QShortcut(QKeySequence(key), self.search, self._go_to_matches)
            shortcut.setContext(Qt.ShortcutContext.WidgetShortcut)  # PySide ignores this as a keyword argument.
        self._update_values_column()

    def _go_to_matches(self) -> None:
        if self._typing_timer.isActive():
            self._filter()
        self.tree.setFocus(Qt.FocusReason.TabFocusReason)

    def _make_tree(self) -> QTreeWidget:
        tree = QTreeWidget()
        tree.setUniformRowHeights(True)
        tree.setIndentation(14)
        tree.setMinimumHeight(_MIN_TREE_LINES * tree.fontMetrics().lineSpacing())
        tree.setAccessibleName("Tensors")
        tree.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        tree.setHeaderLabels([*_COLUMNS, "Values"])
        tree.header().setStretchLastSection(False)
        for number, widest in enumerate((*_COLUMNS.values(), "✕ 0,000 NaN")):
            tree.setColumnWidth(number, tree.fontMetrics().horizontalAdvance(widest) + 22)
        tree.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        _align_figures(tree.headerItem())
        tree.itemExpanded.connect(self._populate)
        tree.currentItemChanged.connect(self._on_selection_changed)
        return tree

    @property
    def selected_row(self) -> int | None:
        item = self.tree.currentItem()
        return self._index.rows[item.node.start] if isinstance(item, _Item) and item.node.count == 1 else None

    def show_table(self, table: TensorTable) -> None:
        self.table = table
        self._reset_filter()

    def show_scan(self) -> None:
        """Show which tensors the table's scan found NaN or Inf in, keeping the expanded groups and the selection."""
        self.only_non_finite.setVisible(bool(self.table.non_finite))
        self._index = TensorTree(self.table, self._index.rows)
        self._update_values_column()

    @theme.redrawn
    def _update_values_column(self) -> None:
        waiting = [self.tree.invisibleRootItem()]
        while waiting:
            children = _children(waiting.pop())
            for item in children:
                self._show_values_status(item)
            waiting += children

    def select_row(self, table_row: int) -> None:
        """Reveal and select a tensor, first clearing the search if that hides it."""
        if self._index.position(table_row) is None:
            self._reset_filter()
        position, item = self._index.position(table_row), self.tree.invisibleRootItem()
        while children := _children(item):
            item = next(child for child in children if position in range(child.node.start, child.node.stop))
            item.setExpanded(True)
        self.tree.setCurrentItem(item)
        self.tree.scrollToItem(item, QTreeWidget.ScrollHint.PositionAtCenter)

    def _reset_filter(self) -> None:
        self.search.clear()
        self.only_non_finite.setChecked(False)
        self.only_non_finite.setVisible(bool(self.table.non_finite))
        self._filter()

    def _filter(self) -> None:
        self._typing_timer.stop()
        rows = self.table.search(self.search.text(), only_non_finite=self.only_non_finite.isChecked())
        self._index = TensorTree(self.table, rows)
        self.tree.clear()
        self.detail.setText("")
        self._add_children(self.tree.invisibleRootItem(), self._index.root)
        parameters, size_bytes = self._index.subtotals(self._index.root)
        is_unfiltered = len(rows) == len(self.table.tensors)
        of_all = "" if is_unfiltered else f"{len(rows):,} of "
        counted = f"{of_all}{plural(len(self.table.tensors), 'tensor')}"
        self.total.setText(f"{counted} · {format_count(parameters)} parameters · {format_size(size_bytes)}")
        self._expand_groups(all_levels=not is_unfiltered)
        if not rows:
            self.detail.setText(
                "No tensor name contains all these words."
                if self.table.tensors
                else "No tensor could be read. The findings say why."
            )

    def _expand_groups(self, *, all_levels: bool) -> None:
        """Expand the tree's groups from the top, and stop once `_MAX_AUTO_EXPANDED_ROWS` rows are visible.

        Groups with a number in their name, such as each layer, stay collapsed unless `all_levels` is true.
        """
        waiting = _children(self.tree.invisibleRootItem())
        shown = len(waiting)
        while waiting and shown < _MAX_AUTO_EXPANDED_ROWS:
            item = waiting.pop(0)
            if all_levels or not any(character.isdigit() for character in item.node.label):
                item.setExpanded(True)
                shown += item.childCount()
                waiting = _children(item) + waiting

    def _populate(self, item: _Item) -> None:
        if item.node.count > 1 and not item.childCount():
            self._add_children(item, item.node)

    def _add_children(self, parent: QTreeWidgetItem, node: Node) -> None:
        parent.addChildren([self._make_item(child) for child in self._index.children(node)])

    def _make_item(self, node: Node) -> _Item:
        parameters, size_bytes = self._index.subtotals(node)
        figures = [format_count(parameters), format_size(size_bytes)]
        if node.count > 1:
            item = _Item([text.printable(node.label), plural(node.count, "tensor"), "", *figures])
            item.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)
        else:
            tensor = self.table.tensors[self._index.rows[node.start]]
            figures = ["", "tied"] if tensor.tied_to else figures
            item = _Item([text.printable(node.label), format_shape(tensor.shape), tensor.dtype, *figures])
            item.setToolTip(0, tooltip(tensor.name))
        item.node = node
        _align_figures(item)
        self._show_values_status(item)
        return item

    def _show_values_status(self, item: _Item) -> None:
        if item.node.count > 1:
            item.setForeground(1, QColor(theme.colours().muted))
        if not (count := self._index.non_finite_count(item.node)):
            item.setText(_VALUES_COLUMN, text.SYMBOLS["ok"] if self.table.scanned else "")
            item.setForeground(_VALUES_COLUMN, QColor(theme.colours().ok))
            return
        status = f"{count:,} bad"
        if item.node.count == 1:
            bad = self.table.non_finite[self._index.rows[item.node.start]]
            status = ", ".join(f"{n:,} {kind}" for n, kind in ((bad.nan_count, "NaN"), (bad.inf_count, "Inf")) if n)
            item.setToolTip(_VALUES_COLUMN, tooltip(text.non_finite_summary(bad)))
        item.setText(_VALUES_COLUMN, f"{text.SYMBOLS['error']} {status}")
        item.setForeground(_VALUES_COLUMN, QColor(theme.colours().error))

    def _on_selection_changed(self) -> None:
        table_row = self.selected_row
        if table_row is None:
            self.detail.setText("")
            return
        tensor, bad = self.table.tensors[table_row], self.table.non_finite.get(table_row)
        tie = f"the same bytes as {tensor.tied_to}" if tensor.tied_to else ""
        self.detail.setText(
            " · ".join(filter(None, (text.non_finite_summary(bad) if bad else "", tie, f"in {tensor.file}")))
        )
        self.row_selected.emit(table_row)


def _children(item: QTreeWidgetItem) -> list[_Item]:
    return [child for child in map(item.child, range(item.childCount())) if isinstance(child, _Item)]


def _align_figures(item: QTreeWidgetItem) -> None:
    for number in (3, 4):
        item.setTextAlignment(number, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
