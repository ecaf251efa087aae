"""The chart of measured steps: peak memory in each layer's forward and backward pass, beside the prediction."""

from collections.abc import Mapping, Sequence

from weighbridge.app.present import fit_text
from weighbridge.app.present.blocks import Table
from weighbridge.app.state.lazy_modules import np
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting
from weighbridge.app.window.charts.plotting import pg
from weighbridge.app.window.charts.series_styles import overlay_style, variant_style
from weighbridge.engine.api.results.training import Measurement, Stage
from weighbridge.engine.util.units import format_size

from .memory_chart import MemoryChart


class StepChart(MemoryChart):
    def __init__(self) -> None:
        super().__init__("Peak memory through a step")
        self.plot.setLabel("bottom", "Layer")

    def show_measured(self, measured: Sequence[Measurement], overlays: Mapping[str, Measurement], caption: str) -> None:
        """Draw the steps. An overlay from a model with a different number of layers is stretched to the same width."""
        rows = [
            (name, stage.phase, stage.layer, peak_bytes, stage.peak_bytes)
            for name, step in (fit_text.by_variant_name(measured) | dict(overlays)).items()
            for stage, peak_bytes in zip(step.predicted.stages, _measured_peaks(step), strict=True)
        ]
        self.set_export(caption, Table(("run", "phase", "layer", "peak_bytes", "predicted_bytes"), rows))
        self._draw(measured, overlays)

    @theme.redrawn
    def _draw(self, measured: Sequence[Measurement], overlays: Mapping[str, Measurement]) -> None:
        steps, axis_stages = fit_text.by_variant_name(measured) | dict(overlays), measured[0].predicted.stages
        styles = [*(variant_style(step.tiled) for step in measured), *map(overlay_style, range(len(overlays)))]
        largest_bytes = max(max(step.total_bytes or 0, step.predicted.total_bytes) for step in steps.values())
        unit_bytes, legend = self.reset_axes(1.12 * largest_bytes), []
        for (name, step), style in zip(steps.items(), styles, strict=True):
            stages, sizes = step.predicted.stages, [size or 0 for size in _measured_peaks(step)]
            edges = np.linspace(0, len(axis_stages), len(stages) + 1)
            legend.append(style.line_entry(name[:48]) if name in overlays else (style.colour, "■", name[:48]))
            if step.stages:
                heights = [size / unit_bytes for size in sizes]
                fill = {} if name in overlays else {"fillLevel": 0, "brush": theme.translucent(style.colour, 0.25)}
                pen = style.pen() if name in overlays else plotting.pen(style.colour)
                self.plot.plot(edges, heights, stepMode="center", pen=pen, **fill)
                tips = [f"{name}, {_stage_name(s)}: {format_size(size)}" for s, size in zip(stages, sizes, strict=True)]
                self.plot.add_points(((edges[:-1] + edges[1:]) / 2).tolist(), heights, tips, size=12)
            if name not in overlays:
                predicted = [stage.peak_bytes / unit_bytes for stage in stages]
                dashes = plotting.pen(theme.chart_colour("predicted"), 1, dashed=True)
                self.plot.plot(edges, predicted, stepMode="center", pen=dashes).setZValue(1)
        self._label_stages(axis_stages)
        self.plot.legend.show_entries(*legend, (theme.chart_colour("predicted"), "╌", "Predicted"))

    def _label_stages(self, stages: Sequence[Stage]) -> None:
        """Write each phase's name above its stages, and number the layers along the horizontal axis."""
        top = self.plot.viewRange()[1][1]
        for phase, anchor in (("forward", 0.5), ("loss", 0.5), ("backward", 0.5), ("optimizer", 0.8)):
            if positions := [n for n, stage in enumerate(stages) if stage.phase == phase]:
                self.plot.addItem(phase_label := pg.TextItem(phase, theme.colours().muted, anchor=(anchor, 0)))
                phase_label.setPos((positions[0] + positions[-1] + 1) / 2, top)
        stride = len(stages) // 20 + 1
        ticks = [(n + 0.5, str(s.layer)) for n, s in enumerate(stages) if s.layer is not None and not s.layer % stride]
        self.plot.getAxis("bottom").setTicks([ticks])
        self.plot.setXRange(0, len(stages), padding=0.015)


def _measured_peaks(step: Measurement) -> list[int | None]:
    """Return the measured peak, in bytes, of each predicted stage. It is None for a stage that was not measured."""
    peaks = {(stage.phase, stage.layer): stage.peak_bytes for stage in step.stages}
    return [peaks.get((stage.phase, stage.layer)) for stage in step.predicted.stages]


def _stage_name(stage: Stage) -> str:
    return stage.phase if stage.layer is None else f"{stage.phase} {stage.layer}"
