"""The map of an adapter: one cell for each layer and module, shaded by the size of its update."""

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
from weighbridge.app.window.charts.legend import Legend
from weighbridge.app.window.widgets.labels import tooltip
from weighbridge.engine.api.results.adapters import ModuleSize

Cell = tuple[int | None, str]
"""A layer's number and a module's name. The number is None for a module outside the layers."""

_MIN_CELL_WIDTH, _MAX_CELL_WIDTH, _MAX_LABEL_WIDTH = 7, 44, 220
_ARROWS: dict[int, tuple[int, int]] = {
    Qt.Key.Key_Left: (-1, 0),
    Qt.Key.Key_Right: (1, 0),
    Qt.Key.Key_Up: (0, -1),
    Qt.Key.Key_Down: (0, 1),
}
_CENTRE = Qt.AlignmentFlag.AlignCenter


class ModuleMap(Exportable, QWidget):
    """A grid with a column for each layer and a row for each module.

    A click selects the cell's first tensor, and further clicks select its others. The arrow keys move between cells.
    """

    row_clicked = Signal(int)
    """Carries the chosen tensor's row in the `TensorTable`."""

    def __init__(self) -> None:
        QWidget.__init__(self)
        self.legend: Legend = Legend()
        self.table = self._export_table
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAccessibleName("Map of layers and modules")
        self.show_table(TensorTable())

    def show_table(self, table: TensorTable) -> None:
        """Lay out unshaded cells for an adapter's tensors."""
        self._table = table
        self._selected: int | None = None
        self._last_clicked = -1
        self._cells: dict[Cell, list[int]] = {}
        self._symbols: dict[Cell, str] = {}
        self._sizes: dict[Cell, list[ModuleSize]] = {}
        self._shades: dict[Cell, float] = {}
        for table_row, tensor in enumerate(table.tensors):
            self._cells.setdefault((tensor.layer, tensor.module or ""), []).append(table_row)
        layers = sorted({layer for layer, _ in self._cells}, key=lambda layer: math.inf if layer is None else layer)
        self._columns = {layer: number for number, layer in enumerate(layers)}
        self._rows = {module: number for number, module in enumerate(dict.fromkeys(m for _, m in self._cells))}
        widths = (self.fontMetrics().horizontalAdvance(module) for module in self._rows)
        self._label_width = min(max(widths, default=0), _MAX_LABEL_WIDTH) + 12
        self._row_height = self.fontMetrics().height() + 4
        self.updateGeometry()
        self.update()

    @theme.redrawn
    def show_updates(self, sizes: Sequence[ModuleSize]) -> None:
        """Shade the cells, and mark those with NaN or Inf. A cell with several experts is shaded by the largest."""
        self._symbols, self._sizes = {}, {}
        for size in sizes:
            self._sizes.setdefault((size.layer, size.module), []).append(size)
        is_relative = any(size.relative is not None for size in sizes)
        values = {
            cell: max((s.relative or 0) if is_relative else s.norm for s in modules)
            for cell, modules in self._sizes.items()
        }
        low, high = min(values.values(), default=0), max(values.values(), default=0)
        self._shades = {cell: value / (high or 1) for cell, value in values.items()}
        span = f"‖ΔW‖ / ‖W‖, {100 * low:.3g}% to {100 * high:.3g}%" if is_relative else f"‖ΔW‖, {low:.3g} to {high:.3g}"
        red = theme.chart_colour("bad")
        scale = [(theme.chart_colour("measured"), "■", span)] if values else []
        faults = [(red, "N", "NaN"), (red, "∞", "Inf")] if self._table.non_finite else []
        self.legend.show_entries(*scale, *faults)
        for table_row, bad in self._table.non_finite.items():
            cell = self._cell_of(table_row)
            self._symbols[cell] = "N" if bad.nan_count else self._symbols.get(cell, "∞")
        self.update()

    def module_at(self, table_row: int) -> ModuleSize | None:
        """Return the module that a tensor belongs to, or None if there is none or the tensor holds NaN or Inf."""
        name, modules = self._table.tensors[table_row].name, self._sizes.get(self._cell_of(table_row), [])
        size = min(modules, key=lambda size: len({*size.tensor.split(".")} ^ {*name.split(".")}), default=None)
        return None if table_row in self._table.non_finite else size

    def highlight(self, table_row: int) -> None:
        self._selected = table_row
        self.update()

    def cell_rect(self, cell: Cell) -> QRectF:
        width = min((self.width() - self._label_width) / len(self._columns), _MAX_CELL_WIDTH)
        left, top = self._label_width + self._columns[cell[0]] * width, (self._rows[cell[1]] + 1) * self._row_height
        return QRectF(left, top, width, self._row_height)

    def minimumSizeHint(self) -> QSize:
        return QSize(self._label_width + _MIN_CELL_WIDTH * len(self._columns), self._row_height * (len(self._rows) + 1))

    def sizeHint(self) -> QSize:
        return self.minimumSizeHint()

    def picture_size(self) -> QSize:
        return QSize(self.width(), self.sizeHint().height())

    def paint_picture(self, painter: QPainter) -> None:
        self.render(painter, QPoint(), renderFlags=QWidget.RenderFlag.DrawChildren)

    def _export_table(self) -> Table:
        columns = ("layer", "module", "path", "rank", "scale", "norm", "relative")
        return Table(
            columns, [[getattr(size, name) for name in columns] for modules in self._sizes.values() for size in modules]
        )

    def _cell_of(self, table_row: int) -> Cell:
        tensor = self._table.tensors[table_row]
        return tensor.layer, tensor.module or ""

    def _cell_at(self, point: QPointF) -> Cell | None:
        return next((cell for cell in self._cells if self.cell_rect(cell).contains(point)), None)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if cell := self._cell_at(event.position()):
            rows = sorted(self._cells[cell], key=lambda table_row: table_row not in self._table.non_finite)
            # The check may have selected this cell's bad tensor. A first click keeps it, and only a repeat moves on.
            is_repeat = self._selected in rows and self._selected == self._last_clicked
            self._last_clicked = rows[(rows.index(self._last_clicked) + 1) % len(rows)] if is_repeat else rows[0]
            self.row_clicked.emit(self._last_clicked)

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
        self.row_clicked.emit(min(self._cells[cell], key=lambda table_row: table_row not in self._table.non_finite))

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and (cell := self._cell_at(QPointF(event.pos()))):
            bad = [
                self._table.non_finite[table_row]
                for table_row in self._cells[cell]
                if table_row in self._table.non_finite
            ]
            place = cell[1] if cell[0] is None else f"Layer {cell[0]}, {cell[1]}"
            lines = [place, *(f"{each.tensor}: {text.non_finite_summary(each)}" for each in bad[:4])]
            lines += map(text.update_size, self._sizes.get(cell, [])[:4])
            QToolTip.showText(event.globalPos(), "".join(map(tooltip, lines)), self)
            return True
        return super().event(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self._cells:
            return
        colours, measured, bad = theme.colours(), theme.chart_colour("measured"), theme.chart_colour("bad")
        with QPainter(self) as painter:
            self._paint_labels(painter)
            painter.setPen(QColor(colours.on_accent))
            for cell in self._cells:
                area = self.cell_rect(cell).adjusted(1, 1, -1, -1)
                if area.intersects(event.rect()):
                    symbol = self._symbols.get(cell, "")
                    shade = self._shades.get(cell)
                    fill = QColor(colours.border) if shade is None else theme.translucent(measured, 0.08 + 0.92 * shade)
                    painter.fillRect(area, QColor(bad) if symbol else fill)
                    painter.drawText(area, _CENTRE, symbol)
            if self._selected is not None:
                painter.setPen(QPen(QColor(colours.text), 2))
                painter.drawRect(self.cell_rect(self._cell_of(self._selected)).adjusted(1, 1, -1, -1))

    def _paint_labels(self, painter: QPainter) -> None:
        metrics, first_module = self.fontMetrics(), next(iter(self._rows))
        painter.setPen(QColor(theme.colours().accent if self.hasFocus() else theme.colours().muted))
        painter.drawText(QRectF(0, 0, self._label_width, self._row_height), Qt.AlignmentFlag.AlignVCenter, "layer")
        next_free_x = 0.0
        for layer in self._columns:
            caption, middle = "–" if layer is None else str(layer), self.cell_rect((layer, first_module)).center().x()
            half = metrics.horizontalAdvance("0" * max(2, len(caption))) / 2 + 2
            if middle - half >= next_free_x:
                painter.drawText(QRectF(middle - half, 0, 2 * half, self._row_height), _CENTRE, caption)
                next_free_x = middle + half
        painter.setPen(QColor(theme.colours().text))
        for module, number in self._rows.items():
            caption = metrics.elidedText(text.printable(module), Qt.TextElideMode.ElideLeft, self._label_width - 8)
            area = QRectF(0, (number + 1) * self._row_height, self._label_width, self._row_height)
            painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, caption)
