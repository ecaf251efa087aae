"""The chart of a text's loss at each checkpoint of a training run."""

from collections.abc import Mapping
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QWidget

from weighbridge.app.present import score_text
from weighbridge.app.present.blocks import Table
from weighbridge.app.state.run_scores import chart_steps
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting
from weighbridge.app.window.charts.legend import LegendEntry
from weighbridge.app.window.widgets.labels import tooltip
from weighbridge.app.window.widgets.layouts import column
from weighbridge.engine.api.results.scoring import CheckpointScores, RunScores

_MAX_STEP_TICKS = 6
_MAX_LOSS_RATIO = 2
"""A loss above this many times the base model's is drawn at the top edge, so that it does not flatten the others."""


class ScoreChart(QWidget):
    """The loss by step, with the base model's as a line. A click on a point emits `open_requested` with its path."""

    open_requested = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.plot = plotting.Plot("Loss by checkpoint")
        self.plot.setLabels(bottom="Step", left="Loss")
        self.plot.getAxis("left").setTickDensity(1.6)
        self.plot.setMinimumHeight(130)
        self.plot.legend.setWordWrap(True)
        self.plot.legend.keeps_entries_whole = True
        self.setLayout(column((self.plot, 1), self.plot.legend, spacing=2))

    @theme.redrawn
    def show_scores(self, scores: RunScores, selected: str) -> None:
        """Draw the checkpoints that have been scored, with a ring around the best and a square around `selected`."""
        plot, base_loss = self.plot, scores.base.nll or 0
        plot.clear()
        plot.caption, plot.table = score_text.run_caption(scores), lambda: _data_table(scores)
        steps = dict(zip(scores.checkpoints, chart_steps(scores), strict=True))
        losses = {each: each.nll for each in steps if each.nll is not None}
        ceiling = _MAX_LOSS_RATIO * max(base_loss, min(losses.values(), default=0))
        points = {each: (steps[each], min(loss, ceiling)) for each, loss in losses.items()}
        heights = [base_loss, *(height for _, height in points.values())]
        margin = 0.14 * (max(heights) - min(heights)) or 0.1
        plot.setYRange(min(heights) - margin, max(heights) + margin, padding=0)
        self._set_step_axis(steps)

        baseline = theme.chart_colour("baseline")
        plot.addItem(plotting.pg.InfiniteLine(base_loss, angle=0, pen=plotting.pen(baseline, 1.5, dashed=True)))
        plot.legend.show_entries(
            (baseline, "╌", "base model"),
            *self._draw_losses(points, ceiling),
            *self._draw_marks(points, scores.best, selected),
            *self._draw_skipped({each: step for each, step in steps.items() if each.skipped}),
        )

    def _set_step_axis(self, steps: Mapping[CheckpointScores, float]) -> None:
        ticks = [(step, "final" if each.step is None else f"{each.step:,}") for each, step in steps.items()]
        self.plot.getAxis("bottom").setTicks([ticks[:: -(len(ticks) // (_MAX_STEP_TICKS + 1) + 1)]])
        self.plot.setXRange(0, max(steps.values(), default=0) or 1, padding=0.06)

    def _draw_losses(self, points: Mapping[CheckpointScores, tuple[float, float]], ceiling: float) -> list[LegendEntry]:
        colour = theme.chart_colour("measured")
        xs, ys = [x for x, _ in points.values()], [y for _, y in points.values()]
        self.plot.add_line(xs, ys, plotting.pen(colour))
        symbols = ["t1" if y == ceiling else "o" for y in ys]
        item = self.plot.add_points(xs, ys, list(map(_tooltip, points)), symbol=symbols, size=10, brush=colour)
        item.setCursor(Qt.CursorShape.PointingHandCursor)
        paths = [each.path for each in points]
        item.sigClicked.connect(lambda _, clicked, *__: self.open_requested.emit(paths[clicked[0].index()]))
        return [(colour, "●", "checkpoint"), *([(colour, "▲", "off the scale")] if "t1" in symbols else [])]

    def _draw_marks(
        self, points: Mapping[CheckpointScores, tuple[float, float]], best: CheckpointScores | None, selected: str
    ) -> list[LegendEntry]:
        open_one = next((each for each in points if each.path == selected), None)
        legend = []
        for checkpoint, colour, symbol, size, glyph, name in (
            (best, theme.chart_colour("best"), "o", 18, "○", "best"),
            (open_one, theme.colours().text, "s", 23, "□", "open"),
        ):
            if checkpoint:
                x, y = points[checkpoint]
                style: dict[str, Any] = {"symbol": symbol, "size": size, "brush": None, "antialias": True}
                mark = plotting.pg.ScatterPlotItem(
                    [x], [y], pen=plotting.pen(colour, 2 if name == "best" else 1), **style
                )
                mark.setZValue(-1)
                self.plot.addItem(mark)
                legend.append((colour, glyph, name))
        return legend

    def _draw_skipped(self, steps: Mapping[CheckpointScores, float]) -> list[LegendEntry]:
        """Draw a vertical line for each of these checkpoints, which have no loss to plot."""
        colour = theme.chart_colour("bad")
        for checkpoint, step in steps.items():
            line = plotting.pg.InfiniteLine(step, pen=plotting.pen(colour, 1.5, dashed=True))
            line.setToolTip(tooltip(_tooltip(checkpoint)))
            self.plot.addItem(line)
        return [(colour, "┆", "skipped")] if steps else []


def _tooltip(checkpoint: CheckpointScores) -> str:
    if checkpoint.skipped:
        return f"{checkpoint.name} was skipped: {checkpoint.skipped.code}"
    return f"{checkpoint.name}: loss {checkpoint.nll:.4f}, perplexity {checkpoint.perplexity:.4g}. Click to open it."


def _data_table(scores: RunScores) -> Table:
    rows = [
        (each.name, each.step, each.nll, each.perplexity, score_text.run_remark(scores, each))
        for each in scores.checkpoints
    ]
    base = ("base model", None, scores.base.nll, scores.base.perplexity, "")
    return Table(("checkpoint", "step", "loss", "perplexity", "remark"), [base, *rows])
