"""Memory against length, where it goes at the chosen one, and its course through a real step."""

from collections.abc import Mapping, Sequence

import numpy as np

from weighbridge.app.present import fit_text
from weighbridge.app.present.blocks import Table
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting
from weighbridge.app.window.charts.plotting import Chart, pg
from weighbridge.engine.api.results.training import Measurement, Plan, Stage
from weighbridge.engine.util.units import format_size

Curves = Mapping[bool, Mapping[int, int]]
"""For stock and for tiled, the bytes needed at each length."""


def _colour(tiled: bool) -> str:
    return theme.colours().accent if tiled else theme.colours().second


class _Chart(Chart):
    def begin(self, largest_bytes: float, budget_bytes: int | None = None) -> int:
        """Clears it for figures up to this size, and gives the bytes in its unit."""
        unit, unit_bytes = plotting.size_unit(largest_bytes)
        self.plot.clear()
        self.plot.set_y_axis(plotting.nice_ceiling(largest_bytes / unit_bytes), unit)
        if budget_bytes:
            line = pg.InfiniteLine(
                budget_bytes / unit_bytes, 0, plotting.pen(theme.colours().warning, 1.5, dashed=True)
            )
            self.plot.addItem(line)
        return unit_bytes

    def forget(self) -> None:
        """What is out of date stays on show, faded, but goes into no export."""
        self.plot.table = lambda: Table((), ())


class LengthChart(_Chart):
    def __init__(self) -> None:
        super().__init__("Memory by length")
        self.plot.setLabel("bottom", "Sequence length, tokens")

    @theme.redrawn
    def show_curves(self, plan: Plan, curves: Curves) -> None:
        colours, chosen_bytes = theme.colours(), max(plan.stock.needed_bytes, plan.tiled.needed_bytes)
        largest_bytes = max(size for curve in curves.values() for size in curve.values())
        if plan.budget_bytes:  # The stock line may leave the chart, rather than flatten all the rest.
            largest_bytes = max(round(1.3 * plan.budget_bytes), chosen_bytes)
        unit_bytes = self.begin(largest_bytes, plan.budget_bytes)
        self.plot.addItem(pg.InfiniteLine(plan.tokens, 90, plotting.pen(colours.muted, 1, dashed=True)))
        for tiled, curve in curves.items():
            lengths = sorted(curve)
            heights = [curve[tokens] / unit_bytes for tokens in lengths]
            tips = [
                f"{fit_text.VARIANT_NAMES[tiled]}, {tokens:,} tokens: {format_size(curve[tokens])}"
                for tokens in lengths
            ]
            self.plot.plot(lengths, heights, pen=plotting.pen(_colour(tiled)), antialias=True)
            self.plot.dots(lengths, heights, tips, symbol="o" if tiled else "s", size=7, brush=_colour(tiled))
        end = max(max(curve) for curve in curves.values())
        self.plot.getAxis("bottom").setTicks([[(end * n // 4, f"{end * n // 4:,}") for n in range(5)]])
        self.plot.setXRange(-0.02 * end, 1.08 * end, padding=0)
        budget = [(colours.warning, "╌", "budget")] if plan.budget_bytes else []
        self.plot.legend.show_keys((_colour(False), "■", "stock"), (_colour(True), "●", "tiled"), *budget)
        rows = [
            (fit_text.VARIANT_NAMES[tiled], *point)
            for tiled, curve in curves.items()
            for point in sorted(curve.items())
        ]
        self.plot.caption = f"{plan.name}: {plan.description}"
        self.plot.table = lambda: Table(("model", "tokens", "needed_bytes"), rows)


class BreakdownChart(_Chart):
    def __init__(self) -> None:
        super().__init__("Where it goes, at the peak")
        self.plot.setXRange(-0.6, 1.6, padding=0)

    @theme.redrawn
    def show_plan(self, plan: Plan) -> None:
        pair = (plan.stock, plan.tiled)
        parts = {name: [getattr(each, field) for each in pair] for name, field in fit_text.MEMORY_CATEGORIES.items()}
        parts["Allowances"] = [sum(each.allowances.values()) for each in pair]
        colours = [*map(theme.series, range(len(fit_text.MEMORY_CATEGORIES))), theme.colours().border]
        tallest_bytes = max(each.needed_bytes for each in pair)
        near_bytes = plan.budget_bytes if plan.budget_bytes and plan.budget_bytes < 3 * tallest_bytes else 0
        unit_bytes = self.begin(max(near_bytes, tallest_bytes), near_bytes)  # A far budget would flatten the bars.
        below, keys = [0.0, 0.0], []
        for (name, sizes), colour in zip(parts.items(), colours, strict=True):
            keys.append((colour, "■", name if name.isupper() else name.lower()))
            for position, size_bytes in enumerate(sizes):
                shape = {"x": [position], "y0": below[position], "height": size_bytes / unit_bytes, "width": 0.6}
                self.plot.addItem(bar := pg.BarGraphItem(**shape, brush=colour, pen=pg.mkPen(None)))
                bar.setToolTip(f"{name}: {format_size(size_bytes)}")
                below[position] += size_bytes / unit_bytes
        ticks = [(n, f"{fit_text.VARIANT_NAMES[n]}, {format_size(each.needed_bytes)}") for n, each in enumerate(pair)]
        self.plot.getAxis("bottom").setTicks([ticks])
        self.plot.legend.show_keys(*keys)
        self.plot.caption = f"{plan.name}: {plan.description}"
        self.plot.table = lambda: Table(("part", "stock_bytes", "tiled_bytes"), [(k, *v) for k, v in parts.items()])


class StepChart(_Chart):
    def __init__(self) -> None:
        super().__init__("Peak memory through a step")
        self.plot.setLabel("bottom", "Layer")

    @theme.redrawn
    def show_measured(self, measured: Sequence[Measurement], overlays: Mapping[str, Measurement]) -> None:
        """An overlay with other layers is stretched to the same width."""
        colours, stages = theme.colours(), measured[0].predicted.stages
        steps = fit_text.by_variant_name(measured) | dict(overlays)
        inks = [*(_colour(each.tiled) for each in measured), *map(theme.overlay, range(len(overlays)))]
        largest_bytes = max(max(each.total_bytes or 0, each.predicted.total_bytes) for each in steps.values())
        unit_bytes = self.begin(1.12 * largest_bytes)
        rows: list[tuple[object, ...]] = []
        for (name, each), ink in zip(steps.items(), inks, strict=True):
            own, peaks = each.predicted.stages, {(s.phase, s.layer): s.peak_bytes for s in each.stages}
            edges, sizes = np.linspace(0, len(stages), len(own) + 1), [peaks.get((s.phase, s.layer), 0) for s in own]
            rows += ((name, s.phase, s.layer, peaks.get((s.phase, s.layer)), s.peak_bytes) for s in own)
            if peaks:
                heights = [size / unit_bytes for size in sizes]
                fill = {} if name in overlays else {"fillLevel": 0, "brush": theme.tint(ink, 0.25)}
                self.plot.plot(edges, heights, stepMode="center", pen=plotting.pen(ink), **fill)
                tips = [f"{name}, {_place(s)}: {format_size(size)}" for s, size in zip(own, sizes, strict=True)]
                self.plot.dots(((edges[:-1] + edges[1:]) / 2).tolist(), heights, tips, size=12)
            if name not in overlays:
                predicted, dashes = [s.peak_bytes / unit_bytes for s in own], plotting.pen(colours.text, 1, dashed=True)
                self.plot.plot(edges, predicted, stepMode="center", pen=dashes).setZValue(1)
        self._mark_stages(stages)
        keys = ((ink, "━" if name in overlays else "■", name[:48]) for name, ink in zip(steps, inks, strict=True))
        self.plot.legend.show_keys(*keys, (colours.text, "╌", "Predicted"))
        self.plot.table = lambda: Table(("run", "phase", "layer", "peak_bytes", "predicted_bytes"), rows)

    def _mark_stages(self, stages: Sequence[Stage]) -> None:
        top = self.plot.viewRange()[1][1]
        for phase, anchor in (("forward", 0.5), ("loss", 0.5), ("backward", 0.5), ("optimizer", 0.8)):
            if own := [n for n, stage in enumerate(stages) if stage.phase == phase]:
                self.plot.addItem(words := pg.TextItem(phase, theme.colours().muted, anchor=(anchor, 0)))
                words.setPos((own[0] + own[-1] + 1) / 2, top)
        every = len(stages) // 20 + 1
        ticks = [(n + 0.5, str(s.layer)) for n, s in enumerate(stages) if s.layer is not None and not s.layer % every]
        self.plot.getAxis("bottom").setTicks([ticks])
        self.plot.setXRange(0, len(stages), padding=0.015)


def _place(stage: Stage) -> str:
    return stage.phase if stage.layer is None else f"{stage.phase} {stage.layer}"
