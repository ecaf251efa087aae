"""The layer × module map of an adapter."""

import math
from collections.abc import Sequence

from PySide6.QtCore import QEvent, QPoint, QPointF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QColor, QHelpEvent, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QToolTip, QWidget

from weighbridge.app.present import text
from weighbridge.app.present.blocks import Table
from weighbridge.app.state.tensor_index import TensorTable
from weighbridge.app.window import theme
from weighbridge.app.window.charts.chart_export import Exportable
from weighbridge.app.window.charts.plotting import Legend
from weighbridge.app.window.widgets.basic import tooltip
from weighbridge.engine.api.results.adapters import ModuleSize

Cell = tuple[int | None, str]
"""A layer, or None for what lies outside the layers, and a module."""

_SMALLEST_CELL, _WIDEST_CELL, _MOST_LABEL_WIDTH = 7, 44, 220
_ARROWS: dict[int, tuple[int, int]] = {
    Qt.Key.Key_Left: (-1, 0),
    Qt.Key.Key_Right: (1, 0),
    Qt.Key.Key_Up: (0, -1),
    Qt.Key.Key_Down: (0, 1),
}
_CENTRE = Qt.AlignmentFlag.AlignCenter


class ModuleMap(Exportable, QWidget):
    """Layers run across and modules down. A click selects the cell's tensor; another click, its next.

    The arrow keys go from cell to cell.
    """

    row_clicked = Signal(int)

    def __init__(self) -> None:
        QWidget.__init__(self)
        self.legend: Legend = Legend()
        self.table = self._figures
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAccessibleName("Map of layers and modules")
        self.show_table(TensorTable())

    def show_table(self, table: TensorTable) -> None:
        self._table = table
        self._selected: int | None = None
        self._clicked = -1
        self._cells: dict[Cell, list[int]] = {}
        self._symbols: dict[Cell, str] = {}
        self._sizes: dict[Cell, list[ModuleSize]] = {}
        self._heat: dict[Cell, float] = {}
        for table_row, tensor in enumerate(table.tensors):
            self._cells.setdefault((tensor.layer, tensor.module or ""), []).append(table_row)
        layers = sorted({layer for layer, _ in self._cells}, key=lambda layer: math.inf if layer is None else layer)
        self._columns = {layer: number for number, layer in enumerate(layers)}
        self._rows = {module: number for number, module in enumerate(dict.fromkeys(m for _, m in self._cells))}
        widths = (self.fontMetrics().horizontalAdvance(module) for module in self._rows)
        self._left = min(max(widths, default=0), _MOST_LABEL_WIDTH) + 12
        self._line = self.fontMetrics().height() + 4
        self.updateGeometry()
        self.update()

    @theme.redrawn
    def show_marks(self, sizes: Sequence[ModuleSize]) -> None:
        """A cell with several modules, as with experts, is shaded by the largest."""
        self._symbols, self._sizes = {}, {}
        for size in sizes:
            self._sizes.setdefault((size.layer, size.module), []).append(size)
        is_relative = any(size.relative is not None for size in sizes)
        values = {
            cell: max((s.relative or 0) if is_relative else s.norm for s in own) for cell, own in self._sizes.items()
        }
        low, high = min(values.values(), default=0), max(values.values(), default=0)
        self._heat = {cell: value / (high or 1) for cell, value in values.items()}
        span = f"‖ΔW‖ / ‖W‖, {100 * low:.3g}% to {100 * high:.3g}%" if is_relative else f"‖ΔW‖, {low:.3g} to {high:.3g}"
        colours = theme.colours()
        scale = [(colours.accent, "■", span)] if values else []
        faults = [(colours.error, "N", "NaN"), (colours.warning, "∞", "Inf")] if self._table.bad else []
        self.legend.show_keys(*scale, *faults)
        for table_row, bad in self._table.bad.items():
            cell = self._cell_of(table_row)
            self._symbols[cell] = "N" if bad.nan_count else self._symbols.get(cell, "∞")
        self.update()

    def size_at(self, table_row: int) -> ModuleSize | None:
        """That of the module that this tensor belongs to."""
        name, own = self._table.tensors[table_row].name, self._sizes.get(self._cell_of(table_row), [])
        size = min(own, key=lambda size: len({*size.tensor.split(".")} ^ {*name.split(".")}), default=None)
        return None if table_row in self._table.bad else size

    def highlight(self, table_row: int) -> None:
        self._selected = table_row
        self.update()

    def cell_rect(self, cell: Cell) -> QRectF:
        width = min((self.width() - self._left) / len(self._columns), _WIDEST_CELL)
        left, top = self._left + self._columns[cell[0]] * width, (self._rows[cell[1]] + 1) * self._line
        return QRectF(left, top, width, self._line)

    def minimumSizeHint(self) -> QSize:
        return QSize(self._left + _SMALLEST_CELL * len(self._columns), self._line * (len(self._rows) + 1))

    def sizeHint(self) -> QSize:
        return self.minimumSizeHint()

    def picture_size(self) -> QSize:
        return QSize(self.width(), self.sizeHint().height())

    def paint_picture(self, painter: QPainter) -> None:
        self.render(painter, QPoint(), renderFlags=QWidget.RenderFlag.DrawChildren)

    def _figures(self) -> Table:
        columns = ("layer", "module", "path", "rank", "scale", "norm", "relative")
        return Table(
            columns, [[getattr(size, name) for name in columns] for own in self._sizes.values() for size in own]
        )

    def _cell_of(self, table_row: int) -> Cell:
        tensor = self._table.tensors[table_row]
        return tensor.layer, tensor.module or ""

    def _cell_at(self, point: QPointF) -> Cell | None:
        return next((cell for cell in self._cells if self.cell_rect(cell).contains(point)), None)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if cell := self._cell_at(event.position()):
            rows = sorted(self._cells[cell], key=lambda table_row: table_row not in self._table.bad)
            # The bad tensor may be selected already, and a first click on its cell should not move away from it.
            again = self._selected in rows and self._selected == self._clicked
            self._clicked = rows[(rows.index(self._clicked) + 1) % len(rows)] if again else rows[0]
            self.row_clicked.emit(self._clicked)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if not (self._cells and (step := _ARROWS.get(event.key()))):
            super().keyPressEvent(event)
            return
        cell = next(iter(self._cells))
        if self._selected is not None:
            places = {(self._columns[layer], self._rows[module]): (layer, module) for layer, module in self._cells}
            layer, module = cell = self._cell_of(self._selected)
            x, y = self._columns[layer], self._rows[module]
            ahead = ((x + n * step[0], y + n * step[1]) for n in range(1, len(self._columns) + len(self._rows)))
            cell = next((places[place] for place in ahead if place in places), cell)
        self.row_clicked.emit(min(self._cells[cell], key=lambda table_row: table_row not in self._table.bad))

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and (cell := self._cell_at(QPointF(event.pos()))):
            bad = [self._table.bad[table_row] for table_row in self._cells[cell] if table_row in self._table.bad]
            place = cell[1] if cell[0] is None else f"Layer {cell[0]}, {cell[1]}"
            lines = [place, *(f"{each.tensor}: {text.non_finite_summary(each)}" for each in bad[:4])]
            lines += map(text.update_size, self._sizes.get(cell, [])[:4])
            QToolTip.showText(event.globalPos(), "".join(map(tooltip, lines)), self)
            return True
        return super().event(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self._cells:
            return
        colours = theme.colours()
        fills = {"N": QColor(colours.error), "∞": QColor(colours.warning)}
        with QPainter(self) as painter:
            self._paint_labels(painter)
            painter.setPen(QColor(colours.on_accent))
            for cell in self._cells:
                area = self.cell_rect(cell).adjusted(1, 1, -1, -1)
                if area.intersects(event.rect()):
                    symbol = self._symbols.get(cell, "")
                    heat = self._heat.get(cell)
                    plain = QColor(colours.border) if heat is None else theme.tint(colours.accent, 0.08 + 0.92 * heat)
                    painter.fillRect(area, fills.get(symbol, plain))
                    painter.drawText(area, _CENTRE, symbol)
            if self._selected is not None:
                painter.setPen(QPen(QColor(colours.text), 2))
                painter.drawRect(self.cell_rect(self._cell_of(self._selected)).adjusted(1, 1, -1, -1))

    def _paint_labels(self, painter: QPainter) -> None:
        metrics, first_module = self.fontMetrics(), next(iter(self._rows))
        painter.setPen(QColor(theme.colours().accent if self.hasFocus() else theme.colours().muted))
        painter.drawText(QRectF(0, 0, self._left, self._line), Qt.AlignmentFlag.AlignVCenter, "layer")
        free_from = 0.0
        for layer in self._columns:
            words, middle = "–" if layer is None else str(layer), self.cell_rect((layer, first_module)).center().x()
            half = metrics.horizontalAdvance("0" * max(2, len(words))) / 2 + 2
            if middle - half >= free_from:
                painter.drawText(QRectF(middle - half, 0, 2 * half, self._line), _CENTRE, words)
                free_from = middle + half
        painter.setPen(QColor(theme.colours().text))
        for module, number in self._rows.items():
            words = metrics.elidedText(text.printable(module), Qt.TextElideMode.ElideLeft, self._left - 8)
            area = QRectF(0, (number + 1) * self._line, self._left, self._line)
            painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, words)
