"""The selected module's singular values."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtWidgets import QWidget

from weighbridge.app.present import text
from weighbridge.app.present.blocks import Table
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting
from weighbridge.app.window.charts.plotting import pg
from weighbridge.app.window.engine_client import Engine, JobHandle
from weighbridge.app.window.widgets.basic import ElidedLabel, column
from weighbridge.engine.api.requests import ComputeSpectrum
from weighbridge.engine.api.results.adapters import ModuleSize, Spectrum


class SpectrumView(QWidget):
    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._engine = engine
        self._job: JobHandle | None = None
        self._plot: Any = None
        self.result: Spectrum | None = None
        self.request: ComputeSpectrum | None = None
        self.title, self.figures = ElidedLabel("heading"), ElidedLabel("muted")
        self._box = column(self.title, self.figures, None, spacing=1)
        self.setLayout(self._box)
        self.reset()

    def reset(self) -> None:
        self.say("Click a cell of the map, for its singular values and effective rank.", "No module is selected")

    def say(self, words: str, title: str) -> None:
        if self._job:
            self._job.abandon()
        self._job = self.result = self.request = None
        self.title.setText(title)
        self.figures.setText(words)
        if self._plot:
            self._plot.hide()

    def decompose(self, path: str, size: ModuleSize) -> None:
        self.say("Measuring…", size.path)
        self.request = ComputeSpectrum(path, size.path)
        self._job = self._engine.submit(self.request)
        self._job.done.connect(lambda result: self._show(result, size))
        self._job.failed.connect(lambda finding: self.figures.setText(finding.message))

    def _show(self, result: Spectrum, size: ModuleSize) -> None:
        self.result = result
        self.figures.setText(f"{text.spectrum_summary(result)} · {text.update_size(size)}")
        if self._plot is None:
            self._plot = plotting.Plot("Singular values")
            self._plot.setLabel("bottom", "Singular values of ΔW")
            self._box.insertWidget(2, self._plot, 100)
            self._plot.table, self._plot.tip_at = self._table, self._tip_at
        self._plot.caption = size.path
        self._draw(result.singular_values)
        self._plot.show()

    def _table(self) -> Table:
        return Table(
            ("number", "singular_value"), list(enumerate(self.result.singular_values if self.result else (), 1))
        )

    def _tip_at(self, x: float, _: float) -> str | None:
        return next(
            (f"Value {number}: {value:.4g}" for number, value in self._table().rows if number == round(x)), None
        )

    @theme.redrawn
    def _draw(self, values: Sequence[float]) -> None:
        self._plot.clear()
        ranks = list(range(1, len(values) + 1))
        self._plot.addItem(
            pg.BarGraphItem(x=ranks, height=values, width=0.8, brush=theme.colours().accent, pen=pg.mkPen(None))
        )
        self._plot.getAxis("bottom").setTicks([[(rank, str(rank)) for rank in ranks[:: len(ranks) // 9 + 1]]])
        self._plot.setXRange(0.4, len(values) + 0.6, padding=0)
        self._plot.set_y_axis(plotting.nice_ceiling(values[0] or 1), steps=2)
