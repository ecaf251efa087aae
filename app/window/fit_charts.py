"""Memory against length, where it goes at the chosen one, and its course through a real step."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...engine.results import Measurement, Plan
from ...engine.units import format_size
from .. import fit_text
from . import charts, theme
from .charts import pg
from .widgets import Card, column, label, row

Curves = Mapping[bool, Mapping[int, int]]
"""For stock and for tiled, the bytes needed at each length."""
_NAMES = ("Stock", "Tiled")


def _colour(tiled: bool) -> str:
    return theme.colours().accent if tiled else theme.colours().second


def _dots(plot: Any, xs: Sequence[float], ys: Sequence[float], tips: Sequence[str], **style: Any) -> None:
    plot.addItem(pg.ScatterPlotItem(xs, ys, data=tips, hoverable=True, tip=lambda x, y, data: data, **style))


class _Chart(Card):
    def __init__(self, title: str, *keys: tuple[str, str, str], beside: bool = False) -> None:
        super().__init__()
        self.plot, legend = charts.plot(title), charts.legend_label(*keys)
        self.plot.setMinimumHeight(150)
        legend.setWordWrap(not beside)
        heading = (
            row(label(title, "heading"), None, legend) if beside else column(label(title, "heading"), legend, spacing=2)
        )
        self.fill(column(heading, (self.plot, 1), spacing=2))

    def begin(self, largest_bytes: float, budget_bytes: int | None = None) -> int:
        """Clears it for figures up to this size, and gives the bytes in its unit."""
        unit, unit_bytes = charts.size_unit(largest_bytes)
        self.plot.clear()
        charts.set_y_axis(self.plot, charts.nice_ceiling(largest_bytes / unit_bytes), unit)
        if budget_bytes:
            line = pg.InfiniteLine(budget_bytes / unit_bytes, 0, charts.pen(theme.colours().warning, 1.5, dashed=True))
            self.plot.addItem(line)
        return unit_bytes


class LengthChart(_Chart):
    def __init__(self) -> None:
        keys = ((_colour(False), "■", "stock"), (_colour(True), "●", "tiled"), (theme.colours().warning, "╌", "budget"))
        super().__init__("Memory by length", *keys)
        self.plot.setLabel("bottom", "Sequence length, tokens")

    def show_curves(self, plan: Plan, curves: Curves) -> None:
        chosen_bytes = max(plan.stock.needed_bytes, plan.tiled.needed_bytes)
        largest_bytes = max(size for curve in curves.values() for size in curve.values())
        if plan.budget_bytes:  # The stock line may leave the chart, rather than flatten all the rest.
            largest_bytes = max(round(1.3 * plan.budget_bytes), chosen_bytes)
        unit_bytes = self.begin(largest_bytes, plan.budget_bytes)
        self.plot.addItem(pg.InfiniteLine(plan.tokens, 90, charts.pen(theme.colours().muted, 1, dashed=True)))
        for tiled, curve in curves.items():
            lengths = sorted(curve)
            heights = [curve[tokens] / unit_bytes for tokens in lengths]
            tips = [f"{_NAMES[tiled]}, {tokens:,} tokens: {format_size(curve[tokens])}" for tokens in lengths]
            self.plot.plot(lengths, heights, pen=charts.pen(_colour(tiled)), antialias=True)
            _dots(
                self.plot, lengths, heights, tips, symbol="o" if tiled else "s", size=7, brush=_colour(tiled), pen=None
            )
        end = max(max(curve) for curve in curves.values())
        self.plot.getAxis("bottom").setTicks([[(end * n // 4, f"{end * n // 4:,}") for n in range(5)]])
        self.plot.setXRange(-0.02 * end, 1.08 * end, padding=0)


class BreakdownChart(_Chart):
    def __init__(self) -> None:
        self._colours = [*map(theme.series, range(len(fit_text.PARTS))), theme.colours().border]
        self._names = [*fit_text.PARTS, "Allowances"]
        keys = (
            (colour, "■", name if name.isupper() else name.lower())
            for colour, name in zip(self._colours, self._names, strict=True)
        )
        super().__init__("Where it goes, at the peak", *keys)
        self.plot.setXRange(-0.6, 1.6, padding=0)

    def show_plan(self, plan: Plan) -> None:
        pair = (plan.stock, plan.tiled)
        unit_bytes = self.begin(max(plan.budget_bytes or 0, *(each.needed_bytes for each in pair)), plan.budget_bytes)
        for position, footprint in enumerate(pair):
            sizes = [
                *(getattr(footprint, field) for field in fit_text.PARTS.values()),
                sum(footprint.allowances.values()),
            ]
            below = 0.0
            for name, colour, size_bytes in zip(self._names, self._colours, sizes, strict=True):
                height = size_bytes / unit_bytes
                bar = pg.BarGraphItem(
                    x=[position], y0=below, height=height, width=0.6, brush=colour, pen=pg.mkPen(None)
                )
                bar.setToolTip(f"{name}: {format_size(size_bytes)}")
                self.plot.addItem(bar)
                below += height
        ticks = [(n, f"{_NAMES[n]}, {format_size(each.needed_bytes)}") for n, each in enumerate(pair)]
        self.plot.getAxis("bottom").setTicks([ticks])


class StepChart(_Chart):
    def __init__(self) -> None:
        keys = ((_colour(False), "■", "stock"), (_colour(True), "■", "tiled"), (theme.colours().text, "╌", "predicted"))
        super().__init__("Peak memory through a step", *keys, beside=True)
        self.plot.setLabel("bottom", "Layer")

    def show_measured(self, measured: Sequence[Measurement]) -> None:
        colours, stages = theme.colours(), measured[0].predicted.stages
        largest_bytes = max(max(each.total_bytes or 0, each.predicted.total_bytes) for each in measured)
        unit_bytes, edges = self.begin(1.12 * largest_bytes), range(len(stages) + 1)
        for each in measured:
            peaks = {(stage.phase, stage.layer): stage.peak_bytes for stage in each.stages}
            if peaks:
                sizes = [peaks.get((stage.phase, stage.layer), 0) for stage in stages]
                heights, fill = [size / unit_bytes for size in sizes], theme.tint(_colour(each.tiled), 0.25)
                self.plot.plot(
                    edges, heights, stepMode="center", fillLevel=0, brush=fill, pen=charts.pen(_colour(each.tiled))
                )
                places = (stage.phase if stage.layer is None else f"{stage.phase} {stage.layer}" for stage in stages)
                tips = [f"{place}: {format_size(size)}" for place, size in zip(places, sizes, strict=True)]
                _dots(self.plot, [edge + 0.5 for edge in edges[:-1]], heights, tips, size=12, brush=None, pen=None)
        for each in measured:
            heights = [stage.peak_bytes / unit_bytes for stage in each.predicted.stages][: len(stages)]
            self.plot.plot(
                edges[: len(heights) + 1], heights, stepMode="center", pen=charts.pen(colours.text, 1, dashed=True)
            )
        top = self.plot.viewRange()[1][1]
        for phase, anchor in (("forward", 0.5), ("loss", 0.5), ("backward", 0.5), ("optimizer", 0.8)):
            own = [n for n, stage in enumerate(stages) if stage.phase == phase]
            if own:
                words = pg.TextItem(phase, colours.muted, anchor=(anchor, 0))
                words.setPos((own[0] + own[-1] + 1) / 2, top)
                self.plot.addItem(words)
        every = len(stages) // 20 + 1
        ticks = [(n + 0.5, str(s.layer)) for n, s in enumerate(stages) if s.layer is not None and not s.layer % every]
        self.plot.getAxis("bottom").setTicks([ticks])
        self.plot.setXRange(0, len(stages), padding=0.015)
