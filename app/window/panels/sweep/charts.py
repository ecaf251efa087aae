"""The two charts of a sweep: peak memory and speed against chunk size."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from weighbridge.app.present import sweep_text
from weighbridge.app.present.blocks import Table
from weighbridge.app.state.lazy_modules import np
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting, preloading
from weighbridge.app.window.charts.plotting import Chart, LegendEntry, pg
from weighbridge.app.window.charts.series_styles import Style, overlay_style
from weighbridge.app.window.widgets.layouts import row
from weighbridge.engine.api.results.sweep import SweepPoint, SweepReport
from weighbridge.engine.util.units import format_size

Overlays = Mapping[str, SweepReport]
Height = Callable[[SweepReport, SweepPoint], float]
_MEASURED = Style("measured")
_SPEED_CHART_DELAY_MS = 100
_CSV_FIELDS = (
    "chunk_tokens",
    "peak_bytes",
    "predicted_bytes",
    "seconds",
    "seconds_min",
    "seconds_max",
    "out_of_memory",
)


class _Chart(Chart):
    """Curves against log₂ of the chunk size, with the untiled baseline and a ring around the recommended point."""

    def __init__(self, title: str) -> None:
        super().__init__(title)
        self.plot.setLabel("bottom", "Chunk size, tokens")
        self.dots: Any = None
        self._circled_tokens: int | None = None
        self.baseline: Any = None
        self.ring = pg.ScatterPlotItem(size=17, brush=None)

    def reset(self, chunks_tokens: Sequence[int], legend: Sequence[LegendEntry], overlays: Overlays) -> None:
        """Clear the chart, and set its horizontal axis and its legend."""
        self.plot.clear()
        self.dots = None
        self.ring.clear()
        self.plot.getAxis("left").setTicks([[]])
        self.plot.getAxis("bottom").setTicks([[(math.log2(chunk), f"{chunk:,}") for chunk in chunks_tokens]])
        self.plot.setXRange(math.log2(chunks_tokens[0]) - 0.5, math.log2(chunks_tokens[-1]) + 0.5, padding=0)
        others = [overlay_style(n).marker_entry(name[:80]) for n, name in enumerate(overlays)]
        self.plot.legend.show_entries(*legend, (theme.chart_colour("best"), "○", "recommended"), *others)
        self.ring.setPen(plotting.pen(theme.chart_colour("best")))
        self.plot.addItem(self.ring)

    def draw(self, report: SweepReport, overlays: Overlays, height: Height, tip: Callable[..., str]) -> None:
        """Draw a curve for each sweep. `height` and `tip` give a point's vertical position and its tooltip."""

        def curve(sweep: SweepReport, name: str, style: Style) -> Any:
            points = _measured_points(sweep)
            heights = [height(sweep, point) for point in points]
            self.plot.add_line(_positions(points), heights, style.pen(1.2 if name else 2))
            tips = [f"{name}{point.chunk_tokens:,} tokens: {tip(sweep, point)}" for point in points]
            return self.plot.add_points(
                _positions(points), heights, tips, symbol=style.symbol, size=8, brush=style.colour
            )

        for number, (name, other) in enumerate(overlays.items()):
            curve(other, f"{name}, ", overlay_style(number))
        self.dots = curve(report, "", _MEASURED)
        self.circle_chunk(self._circled_tokens)

    def draw_baseline(self, height: float, text: str, *, position: float, below: bool = False) -> None:
        """Draw the untiled baseline as a dashed horizontal line at `height`, labelled with `text`.

        `position` places the label along the line, from 0 to 1. The label is above the line unless `below` is true.
        """
        pen = plotting.pen(theme.chart_colour("baseline"), 1.5, dashed=True)
        options = {"position": position, "color": theme.colours().muted, "anchors": [(0.5, 0 if below else 1)] * 2}
        self.baseline = pg.InfiniteLine(height, 0, pen, label=text, labelOpts=options)
        self.plot.addItem(self.baseline)

    def circle_chunk(self, chunk_tokens: int | None) -> None:
        self._circled_tokens, dots = chunk_tokens, self.dots.getData() if self.dots else ((), ())
        chosen = [(x, y) for x, y in zip(*dots, strict=True) if chunk_tokens == round(2**x)]
        self.ring.setData([x for x, _ in chosen], [y for _, y in chosen])


def _positions(points: Sequence[SweepPoint]) -> list[float]:
    return [math.log2(point.chunk_tokens or 1) for point in points]


def _measured_points(report: SweepReport) -> list[SweepPoint]:
    return [point for point in report.points if point.peak_bytes and point.seconds]


def _speeds(report: SweepReport, point: SweepPoint) -> list[float]:
    """Return a point's tokens per second in its median, its slowest and its fastest round."""
    return [report.setup.tokens / (each or math.inf) for each in (point.seconds, point.seconds_max, point.seconds_min)]


class SweepCharts(QWidget):
    """The memory chart and the speed chart. Dragging the budget line emits the new budget in bytes."""

    budget_dragged = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._unit_bytes, self._top = 1, 1.0
        self._sweeps: dict[str, SweepReport] = {}
        self._draw_speed_chart: Callable[[], None] = lambda: None
        self._speed_timer = QTimer(self, singleShot=True, interval=_SPEED_CHART_DELAY_MS)
        self._speed_timer.timeout.connect(lambda: self._draw_speed_chart())
        self._row = row(spacing=10)
        self.setLayout(self._row)

    @cached_property
    def memory(self) -> _Chart:
        return self._add_chart("Peak memory", 0)

    @cached_property
    def speed(self) -> _Chart:
        return self._add_chart("Tokens per second", -1)

    @cached_property
    def budget(self) -> Any:
        options = {"position": 0.01, "anchors": [(0, 1), (0, 1)]}  # The label starts at the left end of the line.
        line = pg.InfiniteLine(angle=0, movable=True, label="", labelOpts=options)
        line.setCursor(Qt.CursorShape.SizeVerCursor)
        line.sigDragged.connect(lambda: self.budget_dragged.emit(round(line.value() * self._unit_bytes)))
        return line

    def _add_chart(self, title: str, position: int) -> _Chart:
        self._row.insertWidget(position, chart := _Chart(title), 1)
        chart.plot.table = self._table
        return chart

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        if not self._row.count():
            preloading.build_in_turn(self, lambda: self.memory, lambda: self.speed, self._show_empty)

    def _show_empty(self) -> None:
        if not self._sweeps:
            self.show_sweeps(None, (), {})

    @theme.redrawn
    def show_sweeps(self, report: SweepReport | None, chunks_tokens: Sequence[int], overlays: Overlays) -> None:
        """Draw a sweep and its overlays on the memory chart and the speed chart.

        `chunks_tokens` has the chunk sizes that the sweep's job planned to measure, and is empty for a sweep from a
        file. Unless it is empty, the speed chart is drawn slightly after the memory chart, so that each redraw blocks
        the window half as long.
        """
        if not (report or self._row.count() or (self.isVisible() and preloading.is_loaded())):
            return  # Empty charts are built only once they can be seen.
        self._sweeps = {"this sweep": report, **overlays} if report else {}
        measured_chunks = (point.chunk_tokens or 1 for sweep in self._sweeps.values() for point in sweep.points)
        chunks = sorted({*chunks_tokens, *measured_chunks}) or [1 << n for n in range(5, 13)]
        self.memory.plot.caption = self.speed.plot.caption = sweep_text.title(report.setup) if report else ""
        self.budget.setVisible(report is not None)
        self.memory.reset(
            chunks, [_MEASURED.marker_entry("measured"), (theme.chart_colour("predicted"), "◇", "predicted")], overlays
        )
        if report:
            self._show_memory(report, overlays)

        def show_speed() -> None:
            self.speed.reset(chunks, [_MEASURED.marker_entry("median, with slowest and fastest round")], overlays)
            if report:
                self._show_speed(report, overlays)

        self._draw_speed_chart = show_speed
        if not chunks_tokens:
            show_speed()
        elif not self._speed_timer.isActive():
            self._speed_timer.start()

    @theme.redrawn
    def show_recommendation(self, budget_bytes: int | None, chunk_tokens: int | None) -> None:
        """Draw the memory budget as a line, and circle the point of the recommended chunk size on both charts.

        If there is no budget, or it is above the memory axis, the line is drawn at the top of the chart.
        """
        colour = theme.chart_colour("limit")
        if self.budget.scene() is None:  # Added to the view box, it survives `clear`, so a redraw never ends a drag.
            self.memory.plot.getViewBox().addItem(self.budget)
        self.budget.setPen(plotting.pen(colour))
        self.budget.setHoverPen(plotting.pen(colour, 4))
        self.budget.setValue(min((budget_bytes or math.inf) / self._unit_bytes, self._top))
        self.budget.label.setColor(theme.colours().text)
        self.budget.label.setFormat(f"↕ budget {format_size(budget_bytes)}" if budget_bytes else "↕ drag for a budget")
        self.memory.circle_chunk(chunk_tokens)
        self.speed.circle_chunk(chunk_tokens)

    def _show_memory(self, report: SweepReport, overlays: Overlays) -> None:
        def tip(_: SweepReport, point: SweepPoint) -> str:
            return f"{format_size(point.peak_bytes or 0)}, predicted {format_size(point.predicted_bytes)}"

        bad, plot, baseline = theme.chart_colour("bad"), self.memory.plot, report.baseline
        fitting = [
            p for p in (baseline, *(p for sweep in self._sweeps.values() for p in sweep.points)) if not p.out_of_memory
        ]
        largest_bytes = max((max(point.peak_bytes or 0, point.predicted_bytes) for point in fitting), default=1 << 20)
        unit, self._unit_bytes = plotting.size_unit(largest_bytes)
        self._top = top = plotting.round_up_axis(largest_bytes / self._unit_bytes)
        plot.set_y_axis(top, unit, headroom=0.1)  # The budget's label needs room when its line is at the top.
        self.budget.setBounds((top / 200, top))
        predicted = [point.predicted_bytes / self._unit_bytes for point in _measured_points(report)]
        style = {"symbol": "d", "size": 15, "brush": None, "pen": plotting.pen(theme.chart_colour("predicted"), 1.2)}
        plot.addItem(pg.ScatterPlotItem(_positions(_measured_points(report)), predicted, **style))
        self.memory.draw(report, overlays, lambda _, point: (point.peak_bytes or 0) / self._unit_bytes, tip)
        if baseline.peak_bytes:
            self.memory.draw_baseline(baseline.peak_bytes / self._unit_bytes, "untiled", position=0.5, below=True)
        else:
            text = f"↑ untiled: out of memory, needs {format_size(baseline.predicted_bytes)}"
            self.memory.draw_baseline(0.8 * top, text, position=0.5, below=True)
        if failed := [point for point in report.points if point.out_of_memory]:
            tips = [
                f"Out of memory: this chunk size needs about {format_size(point.predicted_bytes)}" for point in failed
            ]
            plot.add_points(_positions(failed), [0.95 * top] * len(failed), tips, symbol="x", size=13, brush=bad)
            plot.addItem(note := pg.TextItem("out of memory", bad, anchor=(1, 0)))
            note.setPos(max(_positions(failed)) + 0.4, 0.92 * top)

    def _show_speed(self, report: SweepReport, overlays: Overlays) -> None:
        def tip(sweep: SweepReport, point: SweepPoint) -> str:
            return "{:,.0f} tokens/s ({:,.0f} to {:,.0f})".format(*_speeds(sweep, point))

        points, untiled = _measured_points(report), _speeds(report, report.baseline)[0]
        tops = (_speeds(sweep, point)[2] for sweep in self._sweeps.values() for point in _measured_points(sweep))
        self.speed.plot.set_y_axis(plotting.round_up_axis(max([untiled, *tops]) or 90))
        median, slowest, fastest = np.array([_speeds(report, point) for point in points]).reshape(-1, 3).T
        spread = {"x": np.array(_positions(points)), "y": median, "top": fastest - median, "bottom": median - slowest}
        self.speed.plot.addItem(pg.ErrorBarItem(**spread, beam=0.16, pen=plotting.pen(_MEASURED.colour, 1)))
        self.speed.draw(report, overlays, lambda sweep, point: _speeds(sweep, point)[0], tip)
        if untiled:
            self.speed.draw_baseline(untiled, "untiled", position=0.08)  # At the left, the curve is lowest.

    def _table(self) -> Table:
        rows = [
            (name, sweep.setup.tokens, *(getattr(point, column) for column in _CSV_FIELDS))
            for name, sweep in self._sweeps.items()
            for point in (sweep.baseline, *sweep.points)
        ]
        return Table(("run", "tokens", *_CSV_FIELDS), rows)
