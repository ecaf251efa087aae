"""A chart of one statistic per tensor against its layer, on a log scale, with a line for each module."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from weighbridge.app.present.blocks import Table
from weighbridge.app.window import theme
from weighbridge.app.window.widgets.layouts import column
from weighbridge.engine.api.results.analysis import LayerPoint

from . import plotting
from .series_styles import module_styles

_MAX_LINES = 12
_TICK_STEPS = {0.7: (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8), 2.5: (1, 2, 5), math.inf: (1,)}
"""The ticks in each power of ten, for an axis that spans fewer than this many powers."""


class LayerChart(QWidget):
    """A chart of one statistic of each tensor, by layer.

    Outliers are circled, and a click on a point emits its tensor's name.
    """

    tensor_clicked = Signal(str)

    def __init__(self, name: str) -> None:
        super().__init__()
        self.points: Sequence[LayerPoint] = ()
        self._statistic = ""
        self._plot = plotting.Plot(name)
        self._plot.table = self._table
        self._plot.setLabel("bottom", "Layer")
        self._plot.setMinimumHeight(120)
        self._plot.legend.setWordWrap(True)
        self.setLayout(column((self._plot, 1), self._plot.legend, spacing=8))

    @theme.redrawn
    def show_points(self, points: Sequence[LayerPoint], statistic: str, *, percent: bool = False) -> None:
        """Plot the points, except zeros, which a log scale cannot show. Tensors outside any layer go at the left."""
        self.points = points = [point for point in points if point.value > 0]
        self._format_value = (lambda value: f"{100 * value:.3g}%") if percent else "{:.3g}".format
        last_layer = max((point.layer or 0 for point in points), default=0)
        self._outside_x = -1.0 - last_layer / 10
        self._plot.clear()
        self._statistic = statistic
        self._plot.setLabel("left", statistic)
        rest_colour, bad, legend = theme.chart_colour("rest"), theme.chart_colour("bad"), []
        main_modules = [
            module for module, _ in Counter(p.module for p in points if p.layer is not None).most_common(_MAX_LINES)
        ]
        styles = module_styles(main_modules)
        for module, style in sorted(styles.items(), key=lambda each: each[1].meaning):
            module_points = [point for point in points if point.module == module]
            self._plot.add_line(*self._positions(module_points), style.pen(1))
            self._scatter(module_points, symbol=style.symbol, size=7, brush=style.colour, pen=None)
            name = module.rpartition(".")[2][:28] if _has_unique_short_name(module, main_modules) else module[-28:]
            legend.append(style.marker_entry(name))
        if rest := [point for point in points if point.module not in main_modules]:
            self._scatter(rest, symbol="x", size=7, brush=rest_colour, pen=None)
            legend.append((rest_colour, "✕", "other"))
        if outliers := [point for point in points if point.outlier]:
            self._scatter(outliers, size=16, brush=None, pen=plotting.pen(bad))
            legend.append((bad, "○", "outlier"))
        self._plot.legend.show_entries(*legend)
        self._set_axes(last_layer)

    def _table(self) -> Table:
        columns = ("layer", "module", "tensor", "value", "outlier")
        headers = [self._statistic.lower().replace(" ", "_") if name == "value" else name for name in columns]
        return Table(headers, [[getattr(point, name) for name in columns] for point in self.points])

    def _positions(self, points: Sequence[LayerPoint]) -> tuple[list[float], list[float]]:
        return [self._outside_x if p.layer is None else p.layer for p in points], [math.log10(p.value) for p in points]

    def _scatter(self, points: Sequence[LayerPoint], **style: Any) -> None:
        tips = [f"{point.tensor}: {self._format_value(point.value)}" for point in points]
        item = self._plot.add_points(*self._positions(points), tips, **style)
        item.sigClicked.connect(lambda _item, spots, _event: self.tensor_clicked.emit(points[spots[0].index()].tensor))

    def _set_axes(self, last_layer: int) -> None:
        logs = self._positions(self.points)[1] or [0.0]
        low, high = min(logs) - 0.15, max(logs) + 0.15
        steps = next(each for decades, each in _TICK_STEPS.items() if high - low < decades)
        powers = range(math.floor(low), min(math.ceil(high), 308), math.ceil((high - low) / 6))
        self._plot.getAxis("left").setTicks(
            [[(p + math.log10(s), self._format_value(s * 10.0**p)) for p in powers for s in steps]]
        )
        ticks = [(layer, str(layer)) for layer in range(0, last_layer + 1, last_layer // 10 + 1)]
        self._plot.getAxis("bottom").setTicks([[(self._outside_x, "other"), *ticks]])
        self._plot.setRange(xRange=(self._outside_x, last_layer), yRange=(low, high), padding=0.05)


def _has_unique_short_name(module: str, modules: Sequence[str]) -> bool:
    """Return whether the last piece of a module's name, such as `q_proj`, is enough to identify it."""
    return sum(other.rpartition(".")[2] == module.rpartition(".")[2] for other in modules) == 1
