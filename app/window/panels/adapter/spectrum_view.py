"""The Module tab: the singular values and the effective rank of the selected module's update."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtWidgets import QWidget

from weighbridge.app.present import text
from weighbridge.app.present.blocks import Table
from weighbridge.app.present.window_wording import for_window
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting
from weighbridge.app.window.charts.plotting import pg
from weighbridge.app.window.engine_client import EngineClient, JobHandle
from weighbridge.app.window.widgets.labels import ElidedLabel
from weighbridge.app.window.widgets.layouts import column
from weighbridge.engine.api.requests import ComputeSpectrum
from weighbridge.engine.api.results.adapters import ModuleSize, Spectrum


class SpectrumView(QWidget):
    def __init__(self, engine: EngineClient) -> None:
        super().__init__()
        self._engine = engine
        self._job: JobHandle | None = None
        self._plot: Any = None
        self.result: Spectrum | None = None
        self.request: ComputeSpectrum | None = None
        self.title, self.figures = ElidedLabel("heading"), ElidedLabel("muted")
        self._column = column(self.title, self.figures, None, spacing=1)
        self.setLayout(self._column)
        self.reset()

    def reset(self) -> None:
        self.show_message("No module is selected", "Click a cell of the map to see its singular values.")

    def show_message(self, title: str, message: str) -> None:
        """Cancel any running job, and show a message instead of the chart."""
        if self._job:
            self._job.abandon()
        self._job = self.result = self.request = None
        self.title.setText(title)
        self.figures.setText(message)
        if self._plot:
            self._plot.hide()

    def show_module(self, path: str, module: ModuleSize) -> None:
        """Start computing the singular values of one module of the adapter at `path`."""
        self.show_message(module.path, "Measuring…")
        self.request = ComputeSpectrum(path, module.path)
        self._job = self._engine.submit(self.request)
        self._job.done.connect(lambda result: self._show(result, module))
        self._job.failed.connect(lambda finding: self.figures.setText(for_window(finding.message)))

    def _show(self, result: Spectrum, module: ModuleSize) -> None:
        self.result = result
        self.figures.setText(f"{text.spectrum_summary(result)} · {text.update_size(module)}")
        if self._plot is None:
            self._plot = plotting.Plot("Singular values")
            self._plot.setLabel("bottom", "Singular values of ΔW")
            self._column.insertWidget(2, self._plot, 100)
            self._plot.table, self._plot.tooltip_at = self._table, self._tooltip_at
        self._plot.caption = module.path
        self._draw(result.singular_values)
        self._plot.show()

    def _table(self) -> Table:
        return Table(
            ("number", "singular_value"), list(enumerate(self.result.singular_values if self.result else (), 1))
        )

    def _tooltip_at(self, x: float, _: float) -> str | None:
        return next(
            (f"Value {number}: {value:.4g}" for number, value in self._table().rows if number == round(x)), None
        )

    @theme.redrawn
    def _draw(self, values: Sequence[float]) -> None:
        self._plot.clear()
        ranks = list(range(1, len(values) + 1))
        self._plot.addItem(
            pg.BarGraphItem(x=ranks, height=values, width=0.8, brush=theme.chart_colour("measured"), pen=pg.mkPen(None))
        )
        self._plot.getAxis("bottom").setTicks([[(rank, str(rank)) for rank in ranks[:: len(ranks) // 9 + 1]]])
        self._plot.setXRange(0.4, len(values) + 0.6, padding=0)
        self._plot.set_y_axis(plotting.round_up_axis(values[0] or 1), steps=2)
