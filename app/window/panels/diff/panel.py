"""The Diff panel: what changed between two checkpoints?"""

from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtWidgets import QFormLayout, QHeaderView, QStackedWidget, QTableView, QWidget

from weighbridge.app.present import sections, text
from weighbridge.app.present.blocks import Section
from weighbridge.app.window.charts.layer_chart import LayerChart
from weighbridge.app.window.engine_client import Engine
from weighbridge.app.window.widgets.basic import Card, ElidedLabel, button, column, holder, label, row
from weighbridge.app.window.widgets.empty_page import EmptyPage
from weighbridge.app.window.widgets.notice import Tell
from weighbridge.app.window.widgets.path_fields import PathEdit
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.requests import Diff
from weighbridge.engine.api.results.analysis import Difference, TensorChange

_Index = QModelIndex | QPersistentModelIndex
_HEADERS = ("Tensor", "Status", "Change")
_SIDES = (Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignRight)
_ALIGNMENTS = [side | Qt.AlignmentFlag.AlignVCenter for side in _SIDES]


class _Changes(QAbstractTableModel):
    """The tensors that differ: those with no measure first, and then the most changed."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[TensorChange] = []

    def show(self, changes: list[TensorChange]) -> None:
        self.beginResetModel()
        self.rows = sorted(changes, key=lambda change: -(change.relative_change or float("inf")))
        self.endResetModel()

    def rowCount(self, parent: _Index | None = None) -> int:
        return len(self.rows)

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
        change = self.rows[index.row()]
        return (text.printable(change.name), change.status, text.change_summary(change))[index.column()]


class DiffPanel(QWidget):
    def __init__(self, engine: Engine, tell: Tell) -> None:
        super().__init__()
        self._engine, self._tell = engine, tell
        self.result: Difference | None = None
        self.chart: LayerChart | None = None
        self.a, self.b = PathEdit("The earlier checkpoint"), PathEdit("The later checkpoint")
        self.run_button, self.progress = button("Compare", self._run, "primary"), ProgressView(parts=False)
        self.verdict, self._names, self.changes = ElidedLabel("heading"), ElidedLabel("muted"), _Changes()
        self.table = self._make_table()
        self._chart_box = column(label("Relative change, ‖B − A‖ / ‖A‖", "heading"))
        self._pages = QStackedWidget()
        explanation = "Give two checkpoints, in any formats and shardings, to see each tensor's change by layer."
        self._pages.addWidget(EmptyPage("What changed?", explanation))
        self._pages.addWidget(
            holder(
                row(
                    (Card(column(self.verdict, self._names, self.table, spacing=2)), 1),
                    (Card(self._chart_box), 1),
                    spacing=10,
                )
            )
        )

        form = QFormLayout(verticalSpacing=6)
        for name, field in (("A", self.a), ("B", self.b)):
            form.addRow(name, field.with_buttons())
            field.textChanged.connect(self._enable)
            field.returnPressed.connect(self.run_button.click)
        self.setLayout(
            column(Card(column(row((form, 1), self.run_button), self.progress)), (self._pages, 1), spacing=10)
        )
        self.progress.hide()
        self._enable()

    def _make_table(self) -> QTableView:
        table = QTableView(showGrid=False, wordWrap=False)
        table.setTabKeyNavigation(False)
        table.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        table.setModel(self.changes)
        table.setAccessibleName("Tensors that differ")
        table.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        table.verticalHeader().hide()
        table.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        table.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        for number, widest in ((1, "reshaped"), (2, "[00000, 0000] → [00000, 0000]")):
            table.setColumnWidth(number, self.fontMetrics().horizontalAdvance(widest) + 20)
        return table

    def start(self) -> None:
        self.run_button.click()

    def request(self) -> Diff:
        if not (self.a.text().strip() and self.b.text().strip()):
            raise ValueError("Give both checkpoints first.")
        return Diff(self.a.text(), self.b.text())

    def sections(self) -> list[Section]:
        return [sections.difference(self.result, self.changes.rows)] if self.result else []

    def _enable(self) -> None:
        self.run_button.setEnabled(bool(self.a.text().strip() and self.b.text().strip()) and not self.progress.job)

    def _run(self) -> None:
        """Start a comparison. The last one stays on show until this one has finished."""
        job = self._engine.submit(self.request())
        changes: list[TensorChange] = []
        self.progress.follow(job, "Comparing")
        self.progress.show()
        self._enable()
        job.tensors_compared.connect(lambda event: changes.extend(c for c in event.changes if c.status != "same"))
        job.ended.connect(self.progress.hide)
        job.ended.connect(self._enable)
        job.done.connect(lambda result: self._show(result, changes))
        job.failed.connect(self._tell)

    def _show(self, result: Difference, changes: list[TensorChange]) -> None:
        self.result = result
        if self.chart is None:
            self.chart = LayerChart("Relative change by layer")
            self.chart.tensor_clicked.connect(self._select)
            self._chart_box.addWidget(self.chart, 1)
        self.verdict.setText(text.difference_summary(result))
        self._names.setText(f"{result.a} → {result.b}")
        self.changes.show(changes)
        self.chart.show_points(result.by_layer, "Relative change", percent=True)
        self._pages.setCurrentIndex(1)

    def _select(self, name: str) -> None:
        self.table.selectRow(next(number for number, change in enumerate(self.changes.rows) if change.name == name))
