"""The charts of a plan: memory against sequence length, what the memory holds at the peak, and a dataset's lengths."""

import math

from PySide6.QtCore import Qt
from PySide6.QtGui import QBrush, QColor

from weighbridge.app.present import fit_inputs, fit_text
from weighbridge.app.present.blocks import Table
from weighbridge.app.state.plan import Curves
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting
from weighbridge.app.window.charts.plotting import pg
from weighbridge.app.window.charts.series_styles import MEMORY_PARTS, variant_style
from weighbridge.engine.api.results.dataset import DatasetLengths
from weighbridge.engine.api.results.training import Plan
from weighbridge.engine.util.units import format_size, plural

from .memory_chart import FitChart, MemoryChart


def _budget_entries(budget_bytes: int | None) -> list[plotting.LegendEntry]:
    return [(theme.chart_colour("limit"), "━", "budget")] if budget_bytes else []


class LengthChart(MemoryChart):
    """The memory that the stock and the tiled model need at each sequence length."""

    def __init__(self) -> None:
        super().__init__("Memory by length")
        self.plot.setLabel("bottom", "Sequence length, tokens")

    def show_curves(self, plan: Plan, curves: Curves) -> None:
        rows = [
            (fit_text.VARIANT_NAMES[tiled], *point)
            for tiled, curve in curves.items()
            for point in sorted(curve.items())
        ]
        self.set_export(f"{plan.name}: {plan.description}", Table(("model", "tokens", "needed_bytes"), rows))
        self._draw(plan, curves)

    @theme.redrawn
    def _draw(self, plan: Plan, curves: Curves) -> None:
        colours, planned_bytes = theme.colours(), max(plan.stock.needed_bytes, plan.tiled.needed_bytes)
        largest_bytes = max(size for curve in curves.values() for size in curve.values())
        if plan.budget_bytes:  # Let the stock line run off the top, since fitting it in would flatten everything else.
            largest_bytes = max(round(1.3 * plan.budget_bytes), planned_bytes)
        unit_bytes = self.reset_axes(largest_bytes, plan.budget_bytes)
        self.plot.addItem(pg.InfiniteLine(plan.tokens, 90, plotting.pen(colours.muted, 1, dashed=True)))
        for tiled, curve in curves.items():
            lengths, style = sorted(curve), variant_style(tiled)
            heights = [curve[tokens] / unit_bytes for tokens in lengths]
            tips = [
                f"{fit_text.VARIANT_NAMES[tiled]}, {tokens:,} tokens: {format_size(curve[tokens])}"
                for tokens in lengths
            ]
            self.plot.add_line(lengths, heights, plotting.pen(style.colour))
            top = 0.98 * self.plot.viewRange()[1][1]  # The edge would cut a higher marker in half.
            sizes = [7 if height < top else 0 for height in heights]
            self.plot.add_points(lengths, heights, tips, symbol=style.symbol, size=sizes, brush=style.colour)
        longest = max(max(curve) for curve in curves.values())
        self.plot.getAxis("bottom").setTicks([[(longest * n // 4, f"{longest * n // 4:,}") for n in range(5)]])
        self.plot.setXRange(-0.02 * longest, 1.08 * longest, padding=0)
        name = "tiled and offloaded" if fit_text.offloaded_bytes(plan) else "tiled"
        self.plot.legend.show_entries(
            variant_style(False).marker_entry("stock"),
            variant_style(True).marker_entry(name),
            *_budget_entries(plan.budget_bytes),
            (colours.muted, "┆", "planned length"),
        )


class BreakdownChart(MemoryChart):
    """Stacked bars of the weights, gradients, activations and so on, for the stock and the tiled model."""

    def __init__(self) -> None:
        super().__init__("Memory at the peak")
        self.plot.setXRange(-0.6, 1.6, padding=0)

    def show_plan(self, plan: Plan) -> None:
        components = fit_text.breakdown(plan)
        table = Table(("part", "stock_bytes", "tiled_bytes"), [(name, *sizes) for name, sizes in components.items()])
        self.set_export(f"{plan.name}: {plan.description}", table)
        self._draw(plan, components)

    @theme.redrawn
    def _draw(self, plan: Plan, components: dict[str, list[int]]) -> None:
        totals_bytes = (plan.stock.needed_bytes, plan.tiled.needed_bytes)
        # A budget far above the bars is not drawn, because it would flatten them.
        budget_bytes = plan.budget_bytes if plan.budget_bytes and plan.budget_bytes < 3 * max(totals_bytes) else 0
        unit_bytes = self.reset_axes(max(budget_bytes, *totals_bytes), budget_bytes)
        bottoms, legend = [0.0, 0.0], []
        for name, sizes in components.items():
            style = MEMORY_PARTS[name]
            brush = QBrush(
                QColor(style.colour), Qt.BrushStyle.BDiagPattern if style.number else Qt.BrushStyle.SolidPattern
            )
            legend.append((style.colour, "▨" if style.number else "■", name if name.isupper() else name.lower()))
            for position, size_bytes in enumerate(sizes):
                shape = {"x": [position], "y0": bottoms[position], "height": size_bytes / unit_bytes, "width": 0.6}
                self.plot.addItem(bar := pg.BarGraphItem(**shape, brush=brush, pen=pg.mkPen(None)))
                bar.setToolTip(f"{name}: {format_size(size_bytes)}")
                bottoms[position] += size_bytes / unit_bytes
        ticks = [
            (n, f"{fit_text.VARIANT_NAMES[n]}, {format_size(size_bytes)}") for n, size_bytes in enumerate(totals_bytes)
        ]
        self.plot.getAxis("bottom").setTicks([ticks])
        self.plot.legend.show_entries(*legend, *_budget_entries(budget_bytes))


class DatasetChart(FitChart):
    """A histogram of the lengths of a dataset's examples, with the limit at which they are cut off."""

    def __init__(self) -> None:
        super().__init__("Examples by length")
        self.plot.setLabel("bottom", "Length, tokens")

    def show_lengths(self, data: DatasetLengths) -> None:
        self.set_export(fit_inputs.dataset_title(data), Table(("up_to_tokens", "examples"), data.histogram))
        self._draw(data)

    @theme.redrawn
    def _draw(self, data: DatasetLengths) -> None:
        colours, start = theme.colours(), 0
        self.plot.clear()
        tallest = max((count for _, count in data.histogram), default=0)
        self.plot.set_y_axis(4 * math.ceil(plotting.round_up_axis(tallest) / 4))
        for end, count in data.histogram:
            bar = pg.BarGraphItem(
                x0=[start], x1=[end], height=count, brush=theme.chart_colour("measured"), pen=colours.surface
            )
            bar.setToolTip(f"{start:,} to {end:,} tokens: {plural(count, 'example')}")
            self.plot.addItem(bar)
            start = end
        legend = [(theme.chart_colour("measured"), "■", "examples")]
        if data.limit_tokens and data.cut_examples:
            self.plot.addItem(pg.InfiniteLine(data.limit_tokens, 90, plotting.pen(theme.chart_colour("limit"), 1.5)))
            legend.append((theme.chart_colour("limit"), "┃", f"cut off at {data.limit_tokens:,}"))
        step = 1 << (start // 6).bit_length()
        self.plot.getAxis("bottom").setTicks([[(tokens, f"{tokens:,}") for tokens in range(0, start + 1, step)]])
        self.plot.setXRange(-0.02 * start, 1.08 * start, padding=0)
        self.plot.legend.show_entries(*legend)
