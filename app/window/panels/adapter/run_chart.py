"""The Run tab: the norm of the adapter's update at each checkpoint of a training run."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from weighbridge.app.present.blocks import Table
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.labels import ElidedLabel, tooltip
from weighbridge.app.window.widgets.layouts import column, row
from weighbridge.engine.api.results.adapters import RunCheckpoint

_MAX_LINEAR_RATIO = 20
_MAX_LOG_TICKS = 4
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class RunChart(QWidget):
    """A chart of the norm of the adapter's update at each checkpoint of a training run.

    A click on a point emits `open_requested` with that checkpoint's path.
    """

    open_requested = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._last_healthy: str | None = None
        self._steps: Sequence[RunCheckpoint] = ()
        self._plot: Any = None
        self.verdict = ElidedLabel("heading")
        self.open_button = button("Open it", lambda: self.open_requested.emit(self._last_healthy))
        self._column = column(row((self.verdict, 1), self.open_button, spacing=12), spacing=2)
        self.setLayout(self._column)

    @theme.redrawn
    def show_run(self, steps: Sequence[RunCheckpoint], last_healthy: str | None, selected: str = "") -> None:
        self._steps, self._last_healthy = steps, last_healthy
        if not steps:
            return
        name = next((f"checkpoint-{step.step}" for step in steps if step.path == self._last_healthy), "")
        self.verdict.setText(f"The last healthy checkpoint is {name}" if name else "No checkpoint is healthy")
        self.open_button.setVisible(bool(name) and selected != last_healthy)
        if self._plot is None:
            self._plot = plotting.Plot("Size of the update by step")
            self._plot.table = lambda: Table(
                ("step", "norm", "fault"), [(s.step, s.norm, s.fault) for s in self._steps]
            )
            self._column.addWidget(self._plot, 1)
            self._column.addWidget(self._plot.legend)
        self._draw(steps, selected)

    def _draw(self, steps: Sequence[RunCheckpoint], selected: str) -> None:
        plot, colour, bad = self._plot, theme.chart_colour("measured"), theme.chart_colour("bad")
        plot.clear()
        measured = [step for step in steps if step.norm is not None and math.isfinite(step.norm)]
        height_of = self._set_scale([step.norm or 0 for step in measured])
        heights = {step: height_of(step.norm or 0) for step in measured}
        plot.add_line([step.step for step in measured], list(heights.values()), plotting.pen(colour))
        legend = []
        for is_healthy, symbol, size, brush in ((True, "o", 8, colour), (False, "x", 12, bad)):
            group = [step for step in measured if (not step.fault) == is_healthy]
            xs, ys = [step.step for step in group], [heights[step] for step in group]
            item = plot.add_points(xs, ys, list(map(_tooltip, group)), symbol=symbol, size=size, brush=brush)
            item.sigClicked.connect(lambda _, points, *__, group=group: self._open(group[points[0].index()], selected))
            if group:
                legend.append((brush, "●", "healthy") if is_healthy else (brush, "✕", "unhealthy"))
        if unmeasured := [step for step in steps if step not in heights]:
            legend.append((bad, "┆", "NaN, Inf or unreadable"))
        for step in unmeasured:  # These have no norm to plot, so each gets a vertical line.
            line = plotting.pg.InfiniteLine(step.step, pen=plotting.pen(bad, 1.5, dashed=True))
            line.setToolTip(tooltip(_tooltip(step)))
            plot.addItem(line)
        for step in (step for step in measured if step.path == selected):
            frame = {"symbol": "s", "size": 23, "pen": plotting.pen(theme.colours().text, 1)}
            plot.add_points([step.step], [heights[step]], [_tooltip(step)], **frame).setZValue(-1)
            legend.append((theme.colours().text, "□", "open"))
        plot.getAxis("bottom").setTicks([[(s.step, f"{s.step:,}") for s in steps[:: len(steps) // 9 + 1]]])
        plot.setXRange(0, steps[-1].step or 1, padding=0.04)
        plot.legend.show_entries(*legend)

    def _set_scale(self, norms: Sequence[float]) -> Callable[[float], float]:
        """Make the axis hold every norm, on a log scale if they are far apart. Return the map from norm to height."""
        positive = [norm for norm in norms if norm > 0] or [1]
        is_log = max(positive) > _MAX_LINEAR_RATIO * min(positive)
        self._plot.setLabels(bottom="Step", left="‖ΔW‖, log" if is_log else "‖ΔW‖")
        if not is_log:
            self._plot.set_y_axis(plotting.round_up_axis(max(positive)), steps=2)
            return float
        low, high = math.floor(math.log10(min(positive))), math.ceil(math.log10(max(positive)))
        stride = math.ceil((high - low) / _MAX_LOG_TICKS)
        ticks = [(power, "10" + str(power).translate(_SUPERSCRIPTS)) for power in range(low, high + stride, stride)]
        ticks = [(low - stride, "0"), *ticks] if 0 in norms else ticks
        self._plot.getAxis("left").setTicks([ticks])
        self._plot.setYRange(ticks[0][0], ticks[-1][0], padding=0.12)
        return lambda norm: math.log10(norm) if norm else low - stride

    def _open(self, step: RunCheckpoint, selected: str) -> None:
        if step.path != selected:
            self.open_requested.emit(step.path)


def _tooltip(step: RunCheckpoint) -> str:
    details = (None if step.norm is None else f"‖ΔW‖ {step.norm:.4g}", step.fault)
    return f"Step {step.step:,}: {', '.join(filter(None, details))}"
