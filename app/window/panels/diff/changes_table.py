"""The table of the tensors that differ between two checkpoints."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QObject, QPersistentModelIndex, Qt
from PySide6.QtWidgets import QHeaderView, QTableView

from weighbridge.app.present import text
from weighbridge.engine.api.results.analysis import TensorChange

_Index = QModelIndex | QPersistentModelIndex
_HEADERS = ("Tensor", "Status", "Change")
_SIDES = (Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignRight)
_ALIGNMENTS = [side | Qt.AlignmentFlag.AlignVCenter for side in _SIDES]


class ChangesTable(QTableView):
    def __init__(self) -> None:
        super().__init__(showGrid=False, wordWrap=False)
        self._model = _ChangesModel(self)
        self.setModel(self._model)
        self.setTabKeyNavigation(False)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setAccessibleName("Tensors that differ")
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        self.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        for column, widest_text in ((1, "reshaped"), (2, "[00000, 0000] → [00000, 0000]")):
            self.setColumnWidth(column, self.fontMetrics().horizontalAdvance(widest_text) + 20)

    def show_changes(self, changes: Sequence[TensorChange]) -> None:
        self._model.beginResetModel()
        self._model.changes = changes
        self._model.endResetModel()


class _ChangesModel(QAbstractTableModel):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.changes: Sequence[TensorChange] = ()

    def rowCount(self, parent: _Index | None = None) -> int:
        return len(self.changes)

    def columnCount(self, parent: _Index | None = None) -> int:
        return len(_HEADERS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return _ALIGNMENTS[section % len(_HEADERS)]
        is_title = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return _HEADERS[section] if is_title else None

    def data(self, index: _Index, role: int = 0) -> Any:
        if role != Qt.ItemDataRole.DisplayRole:
            return _ALIGNMENTS[index.column()] if role == Qt.ItemDataRole.TextAlignmentRole else None
        change = self.changes[index.row()]
        return (text.printable(change.name), change.status, text.change_summary(change))[index.column()]
