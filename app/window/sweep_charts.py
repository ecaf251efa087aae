"""Peak memory and speed against chunk size."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QWidget

from ...engine.events import SweepPlanned
from ...engine.results import SweepPoint
from ...engine.units import format_size
from . import charts, theme
from .charts import pg
from .widgets import Card, column, label, row


class _Chart(Card):
    """A curve over the chunks, on a scale of doublings, with the untiled baseline and a ring on the choice."""

    def __init__(self, title: str, *keys: tuple[str, str, str]) -> None:
        super().__init__()
        colours = theme.colours()
        self.plot = charts.plot(title)
        self.plot.setLabel("bottom", "Chunk size, tokens")
        self.curve = self.plot.plot(pen=charts.pen(colours.accent), antialias=True)
        self.dots = self.scatter(size=8, brush=colours.accent, pen=None, hoverable=True, tip=lambda x, y, data: data)
        self.ring = self.scatter(size=17, brush=None, pen=charts.pen(colours.ok))
        self.baseline = self.line(colours.muted, "untiled", position=0.5)
        legend = charts.legend_label(*keys, (colours.ok, "○", "recommended"))
        self.plot.setMinimumHeight(190)
        self.fill(column(label(title, "heading"), legend, (self.plot, 1), spacing=2))
        self.plot.getAxis("left").setTicks([[]])
        self.plan([1 << n for n in range(5, 13)])

    def scatter(self, **style: Any) -> Any:
        item = pg.ScatterPlotItem(**style)
        self.plot.addItem(item)
        return item

    def line(self, colour: str, words: str, *, position: float, movable: bool = False) -> Any:
        options = {"position": position, "color": colour, "anchors": [(0.5, 1), (0.5, 1)]}
        pen = charts.pen(colour, 2 if movable else 1.5, dashed=not movable)
        item = pg.InfiniteLine(angle=0, pen=pen, movable=movable, label=words, labelOpts=options)
        item.hide()
        self.plot.addItem(item)
        return item

    def plan(self, chunks_tokens: Sequence[int]) -> None:
        self.plot.getAxis("bottom").setTicks([[(math.log2(chunk), f"{chunk:,}") for chunk in chunks_tokens]])
        self.plot.setXRange(math.log2(chunks_tokens[0]) - 0.5, math.log2(chunks_tokens[-1]) + 0.5, padding=0)

    def show_values(self, points: Sequence[SweepPoint], values: Sequence[float], tips: Sequence[str]) -> None:
        self.curve.setData(_positions(points), values)
        self.dots.setData(_positions(points), values, data=tips)

    def show_choice(self, chunk_tokens: int | None) -> None:
        chosen = [(x, y) for x, y in zip(*self.dots.getData(), strict=True) if chunk_tokens == round(2**x)]
        self.ring.setData([x for x, _ in chosen], [y for _, y in chosen])


def _positions(points: Sequence[SweepPoint]) -> list[float]:
    return [math.log2(point.chunk_tokens or 1) for point in points]


def _place(line: Any, value: float | None) -> None:
    line.setVisible(value is not None)
    line.setValue(value or 0)
    line.label.updatePosition()


class SweepCharts(QWidget):
    budget_dragged = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._tokens, self._unit_bytes, self._top = 1, 1, 1.0
        colours = theme.colours()
        self.memory = _Chart("Peak memory", (colours.accent, "●", "measured"), (colours.second, "◇", "predicted"))
        self.speed = _Chart("Tokens per second", (colours.accent, "●", "median, with slowest and fastest round"))
        self.speed.baseline.label.setPosition(0.08)  # The curve is lowest there.
        self.setLayout(row((self.memory, 1), (self.speed, 1), spacing=10))

        self.predicted = self.memory.scatter(symbol="d", size=15, brush=None, pen=charts.pen(colours.second, 1.2))
        self.out_of_memory = self.memory.scatter(
            symbol="x", size=13, brush=colours.error, pen=None, hoverable=True, tip=lambda x, y, data: data
        )
        self._out_of_memory_note = pg.TextItem("out of memory", colours.error, anchor=(1, 0))
        self._out_of_memory_note.hide()
        self.memory.plot.addItem(self._out_of_memory_note)
        self.budget = self.memory.line(colours.warning, "↕ budget", position=0.22, movable=True)
        self.budget.setHoverPen(charts.pen(colours.warning, 4))
        self.budget.setCursor(Qt.CursorShape.SizeVerCursor)
        self.budget.sigDragged.connect(lambda: self.budget_dragged.emit(round(self.budget.value() * self._unit_bytes)))
        self.spread = pg.ErrorBarItem(x=np.zeros(0), y=np.zeros(0), beam=0.16, pen=charts.pen(colours.accent, 1))
        self.speed.plot.addItem(self.spread)

    def plan(self, plan: SweepPlanned) -> None:
        self._tokens = plan.setup.tokens
        self.memory.plan(plan.chunks_tokens)
        self.speed.plan(plan.chunks_tokens)

    def show_points(self, baseline: SweepPoint | None, points: Sequence[SweepPoint]) -> None:
        self._show_memory(baseline, points)
        self._show_speed(baseline, [point for point in points if point.seconds])

    def show_choice(self, budget_bytes: int | None, chunk_tokens: int | None) -> None:
        """With no budget, or one beyond the chart, the line waits at the top to be dragged."""
        _place(self.budget, min((budget_bytes or math.inf) / self._unit_bytes, self._top))
        self.budget.label.setFormat(
            "↕ drag for a budget" if budget_bytes is None else f"↕ budget {format_size(budget_bytes)}"
        )
        self.memory.show_choice(chunk_tokens)
        self.speed.show_choice(chunk_tokens)

    def _show_memory(self, baseline: SweepPoint | None, points: Sequence[SweepPoint]) -> None:
        measured = [point for point in points if point.peak_bytes]
        fitting = [point for point in (baseline, *points) if point and not point.out_of_memory]
        largest_bytes = max((max(point.peak_bytes or 0, point.predicted_bytes) for point in fitting), default=1 << 20)
        unit, self._unit_bytes = charts.size_unit(largest_bytes)
        self._top = charts.nice_ceiling(largest_bytes / self._unit_bytes)
        charts.set_y_axis(self.memory.plot, self._top, unit)
        self.budget.setBounds((self._top / 200, self._top))

        peaks = [point.peak_bytes or 0 for point in measured]
        tips = [f"{format_size(p.peak_bytes or 0)}, predicted {format_size(p.predicted_bytes)}" for p in measured]
        self.memory.show_values(measured, [peak / self._unit_bytes for peak in peaks], tips)
        self.predicted.setData(_positions(measured), [point.predicted_bytes / self._unit_bytes for point in measured])
        untiled, words = None, "untiled"
        if baseline and baseline.peak_bytes:
            untiled = baseline.peak_bytes / self._unit_bytes
        elif baseline:
            untiled, words = 0.8 * self._top, f"↑ untiled: out of memory, needs {format_size(baseline.predicted_bytes)}"
        _place(self.memory.baseline, untiled)
        self.memory.baseline.label.setFormat(words)

        failed = [point for point in points if point.out_of_memory]
        tips = [f"Out of memory: it needs about {format_size(point.predicted_bytes)}" for point in failed]
        self.out_of_memory.setData(_positions(failed), [0.95 * self._top] * len(failed), data=tips)
        self._out_of_memory_note.setVisible(bool(failed))
        self._out_of_memory_note.setPos(max(_positions(failed), default=0) + 0.4, 0.92 * self._top)

    def _show_speed(self, baseline: SweepPoint | None, points: Sequence[SweepPoint]) -> None:
        seconds = np.array([(p.seconds, p.seconds_min, p.seconds_max) for p in points], float).reshape(-1, 3)
        median, fastest, slowest = self._tokens / seconds.T
        tips = [f"{m:,.0f} tokens/s ({s:,.0f} to {f:,.0f})" for m, f, s in zip(median, fastest, slowest, strict=True)]
        self.speed.show_values(points, median, tips)
        self.spread.setData(x=np.array(_positions(points)), y=median, top=fastest - median, bottom=median - slowest)
        untiled = self._tokens / baseline.seconds if baseline and baseline.seconds else None
        _place(self.speed.baseline, untiled)
        charts.set_y_axis(self.speed.plot, charts.nice_ceiling(max([untiled or 90, *fastest])))
