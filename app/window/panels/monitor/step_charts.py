"""A recording's memory by phase, loss, gradient norm and speed, on one axis of steps."""

from functools import partial

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QWidget

from weighbridge.app.present.blocks import Table
from weighbridge.app.present.text import SYMBOLS
from weighbridge.app.state.lazy_modules import np
from weighbridge.app.state.monitor import MonitorState
from weighbridge.app.state.step_series import Floats
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting, preloading
from weighbridge.app.window.charts.series_styles import PHASES
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.labels import label
from weighbridge.app.window.widgets.layouts import column, row
from weighbridge.engine.util.units import format_size

from .strip import Strip

_BINS, _MIN_STEPS_SHOWN = 800, 4
_MAX_LIMIT_RATIO = 1.5  # A limit that is further above the data would flatten it.
_PHASES = ("forward", "backward", "optimizer", "evaluation", "saving", "setup")
_RARE_PHASES = ("evaluation", "saving", "setup")
"""The phases that few steps have, which are drawn as points."""
_STRIPS = (("Memory", 9), ("Loss", 4), ("Gradient norm", 4), ("Speed", 5))
"""Each chart's title, and its least height in lines of text."""
_KEYS: dict[int, tuple[float, float]] = {
    Qt.Key.Key_Plus: (0.5, 0),
    Qt.Key.Key_Equal: (0.5, 0),
    Qt.Key.Key_Minus: (2, 0),
    Qt.Key.Key_Left: (1, -0.25),
    Qt.Key.Key_Right: (1, 0.25),
}
"""How a key scales the view's width, and by how much of that it moves the view."""


class StepCharts(QWidget):
    """Four charts that zoom and move together. Each draws only an outline of the steps in view."""

    def __init__(self) -> None:
        super().__init__()
        self._state = MonitorState()
        self._made: list[Strip] = []
        self._zoomed: tuple[float, float] | None = None
        self._drawn: dict[Strip, dict[str, tuple[Floats, Floats]]] = {}
        self._redraw_timer = QTimer(self, singleShot=True)
        self._redraw_timer.timeout.connect(self._draw)
        self.reset_button = button("Show all steps", self.reset_zoom, "quiet")
        hint = label("By step. Scroll or press + and − to zoom, and drag to move.", "muted")
        self._column = column(row((hint, 1), self.reset_button), spacing=0)
        self.setLayout(self._column)

    def prepare(self) -> None:
        """Build the charts one at a time, while a recording is being read. All four at once would stall the window."""
        preloading.build_in_turn(self, *(partial(self._strip, number) for number in range(len(_STRIPS))))

    @property
    def memory(self) -> Strip:
        return self._strip(0)

    @property
    def loss(self) -> Strip:
        return self._strip(1)

    @property
    def gradient_norm(self) -> Strip:
        return self._strip(2)

    @property
    def speed(self) -> Strip:
        return self._strip(3)

    @property
    def _strips(self) -> tuple[Strip, ...]:
        return self.memory, self.loss, self.gradient_norm, self.speed

    def _strip(self, number: int) -> Strip:
        """Return the strip at this position, after building it and those above it if they do not exist yet."""
        for title, lines in _STRIPS[len(self._made) : number + 1]:
            strip = Strip(title, lines)
            strip.allow_zoom()
            strip.plot.getAxis("bottom").setStyle(showValues=len(self._made) == len(_STRIPS) - 1)
            strip.plot.getViewBox().sigRangeChangedManually.connect(partial(self._on_moved, strip))
            strip.plot.table, strip.plot.tooltip_at = partial(self._table, strip), self._tooltip_at
            strip.plot.keyPressEvent = self.keyPressEvent  # A graphics view would keep the arrow keys to itself.
            self._column.insertWidget(len(self._made), strip, lines)
            strip.ensurePolished()
            self._made.append(strip)
        return self._made[number]

    def show_state(self, state: MonitorState) -> None:
        if state is not self._state:
            self._state, self._zoomed = state, None
        self._draw()

    def zoom_to(self, first_step: float, last_step: float) -> None:
        """Show this range of steps, or as much of it as the run has."""
        start, end = self._whole_range()
        width = max(last_step - first_step, _MIN_STEPS_SHOWN)
        first_step = max(min(first_step, end - width), start)
        self._zoomed = None if width >= end - start else (first_step, first_step + width)
        self._redraw_timer.start()

    def reset_zoom(self) -> None:
        self.zoom_to(*self._whole_range())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() not in _KEYS:
            event.ignore()
            return
        (first, last), (scale, shift) = self._zoomed or self._whole_range(), _KEYS[event.key()]
        middle, half = (first + last) / 2 + shift * (last - first), scale * (last - first) / 2
        self.zoom_to(middle - half, middle + half)

    def _on_moved(self, strip: Strip, *_: object) -> None:
        self.zoom_to(*strip.plot.viewRange()[0])

    def _whole_range(self) -> tuple[float, float]:
        steps = self._state.series.steps
        ends = [*steps[:1], *steps[-1:], *(step for step, _ in self._state.marks())] or [1]
        margin = max((max(ends) - min(ends)) / 60, 0.5)
        return min(ends) - margin, max(ends) + margin

    @theme.redrawn
    def _draw(self) -> None:
        series, colours = self._state.series, theme.colours()
        first, last = self._zoomed or self._whole_range()
        speed = "tokens_per_second" if "tokens_per_second" in series else "seconds"
        marks = [
            (
                step,
                theme.chart_colour("bad") if finding.severity == "error" else colours.muted,
                f"{SYMBOLS[finding.severity]} {finding.code}",
            )
            for step, finding in self._state.marks()
        ]
        for strip, names in zip(self._strips, (_PHASES, ["loss"], ["gradient_norm"], [speed]), strict=True):
            self._drawn[strip] = {name: series.outline(name, first, last, _BINS) for name in names if name in series}
            strip.plot.setXRange(first, last, padding=0)
            strip.plot.getAxis("bottom").setTicks([plotting.whole_ticks(first, last)])
            strip.set_marks((step, colour, text if strip is self.memory else "") for step, colour, text in marks)
        self._draw_memory()
        for strip in self._strips[1:]:
            self._draw_quantity(strip)
        if self._drawn[self.speed]:
            self.speed.plot.legend.setText("seconds per step" if speed == "seconds" else "tokens per second")
        self.reset_button.setEnabled(self._zoomed is not None)

    def _draw_memory(self) -> None:
        drawn, state = self._drawn[self.memory], self._state
        planned_bytes = state.planned_bytes or 0
        highest = max([1 << 20, planned_bytes, *(values.max(initial=0) for _, values in drawn.values())])
        limit_bytes = state.limit_bytes if (state.limit_bytes or 0) <= _MAX_LIMIT_RATIO * highest else None
        highest = max(highest, limit_bytes or 0)
        unit, unit_bytes = plotting.size_unit(highest)
        self.memory.plot.set_y_axis(plotting.round_up_axis(highest / unit_bytes), unit, steps=2)
        self.memory.keep_only(drawn)
        legend = []
        for phase, (steps, sizes) in drawn.items():
            style = PHASES[phase]
            if phase in _RARE_PHASES:
                self.memory.draw_points(phase, steps, sizes / unit_bytes, style.colour, style.symbol)
                legend.append(style.marker_entry(phase))
            else:
                self.memory.draw_line(phase, steps, sizes / unit_bytes, style.colour)
                legend.append(style.line_entry(phase))
        plan_colour, limit_colour = theme.chart_colour("predicted"), theme.chart_colour("limit")
        levels = []
        if planned_bytes:
            levels.append((planned_bytes / unit_bytes, plan_colour, Qt.PenStyle.DashLine))
            # On a CPU the steps have the whole process's memory, which includes Python and its libraries.
            legend.append(
                (plan_colour, "╌", "plan, tensors only" if state.plan and state.plan.device == "cpu" else "plan")
            )
        if limit_bytes:
            levels.append((limit_bytes / unit_bytes, limit_colour, Qt.PenStyle.SolidLine))
            legend.append((limit_colour, "━", "limit"))
        self.memory.set_levels(levels)
        self.memory.plot.legend.show_entries(*legend)

    def _draw_quantity(self, strip: Strip) -> None:
        strip.keep_only(drawn := self._drawn[strip])
        strip.plot.legend.setText("" if drawn else "not recorded" if len(self._state.series) else "no steps yet")
        low, high = 0.0, 0.0
        for name, (steps, values) in drawn.items():
            strip.draw_line(name, steps, values, theme.chart_colour("measured"))
            if len(values):
                low, high = values.min() if strip is self.loss else 0, values.max()
        ticks = [(value, f"{value:,.0f}" if 1e3 <= value < 1e7 else f"{value:.3g}") for value in (low, high)]
        strip.plot.getAxis("left").setTicks([ticks if drawn else []])
        margin = 0.25 * ((high - low) or abs(high) or 1)
        strip.plot.setYRange(low - margin, high + margin, padding=0)

    def _table(self, strip: Strip) -> Table:
        """Return the points that are drawn. In a wide view, those are the extremes of each bin of steps."""
        lines = self._drawn.get(strip, {}).items()
        rows = [(name, *point) for name, line in lines for point in np.column_stack(line).tolist()]
        return Table(("quantity", "step", "value"), rows)

    def _tooltip_at(self, x: float, _: float) -> str | None:
        if not len(self._state.series):
            return None
        step, values = self._state.series.nearest(x)
        lines = (
            f"{name.replace('_', ' ')}: {format_size(value) if name in _PHASES else format(value, ',.5g')}"
            for name, value in values.items()
        )
        return " · ".join((f"Step {step:,}", *lines))
