"""The statistics, histogram and heat map of the selected tensor."""

from PySide6.QtCore import QRectF
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QFormLayout, QStackedWidget

from weighbridge.app.present import text
from weighbridge.app.present.blocks import Table
from weighbridge.app.state.lazy_modules import np
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting, preloading
from weighbridge.app.window.charts.plotting import pg
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.labels import ElidedLabel, label
from weighbridge.app.window.widgets.layouts import as_widget, column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import DescribeTensor
from weighbridge.engine.api.results.analysis import TensorStatistics
from weighbridge.engine.api.results.checkpoints import TensorInfo

_HISTOGRAM_CAPTION = "Count by value, log scale"
_BIN_TOOLTIP = "{:.3g} to {:.3g}: {:,}"


class TensorView(Card):
    def __init__(self, engine: EngineClient) -> None:
        super().__init__()
        self._engine = engine
        self.result: TensorStatistics | None = None
        self.title, self.progress, self.problem = ElidedLabel("heading"), ProgressView(), FindingsView()
        self._chart_count = 0
        self._pages = QStackedWidget()
        self._pages.addWidget(as_widget(column(self.progress, None)))
        self._pages.addWidget(self.problem)
        self.set_content(
            column(row((self.title, 1), button("Close", self.dismiss, "quiet")), (self._pages, 1), spacing=2)
        )
        self.setFixedHeight(9 * self.fontMetrics().height() + 44)
        self.hide()

    def _make_histogram(self) -> None:
        """Create the page of results with its first chart, unless it exists. Charts are slow to make."""
        if self._chart_count:
            return
        self._chart_count, self._figures = 1, QFormLayout(verticalSpacing=2, horizontalSpacing=12)
        self._histogram = plotting.Plot("Histogram")
        self._histogram.table, self._histogram.tooltip_at = self._histogram_table, self._histogram_tooltip
        self._histogram.hideAxis("left")
        self._bars = self._histogram.plot(stepMode="center", fillLevel=0, pen=None)
        caption = ElidedLabel("muted")
        caption.setText(_HISTOGRAM_CAPTION)
        self._results_row = row(self._figures, (column(caption, self._histogram, spacing=2), 1), spacing=14)
        self._pages.addWidget(as_widget(self._results_row))

    def _make_heat_map(self) -> None:
        """Add the second chart beside the first, unless it is there."""
        if self._chart_count == 2:
            return
        self._chart_count, self._heat_map, self._heat_caption = 2, plotting.Plot("Heat map"), ElidedLabel("muted")
        self._heat_map.table, self._heat_map.tooltip_at = self._heat_map_table, self._heat_map_tooltip
        self.image = pg.ImageItem(axisOrder="row-major")
        self._heat_map.addItem(self.image)
        self._heat_map.invertY()
        self._heat_map.getAxis("left").setGrid(False)
        self._results_row.addLayout(column(self._heat_caption, self._heat_map, spacing=2), 1)

    def dismiss(self) -> None:
        """Hide the view, and cancel its job."""
        self.progress.abandon()
        self.result = None
        self.hide()

    def show_tensor(self, path: str, tensor: TensorInfo) -> None:
        """Start computing the statistics of one tensor of the checkpoint at `path`."""
        self.result = None
        self.title.setText(tensor.name)
        job = self._engine.submit(DescribeTensor(path, tensor.name, tensor.file))
        self.progress.track(job, "Measuring")
        job.done.connect(self._show_statistics)
        job.failed.connect(self._show_problem)
        self._pages.setCurrentIndex(0)
        self.show()
        preloading.build_in_turn(self, self._make_histogram, self._make_heat_map)

    def _show_problem(self, finding: Finding) -> None:
        self.problem.show_findings([finding])
        self._pages.setCurrentWidget(self.problem)

    def _show_statistics(self, result: TensorStatistics) -> None:
        self.result = result
        self._make_histogram()
        self._make_heat_map()
        while self._figures.rowCount():
            self._figures.removeRow(0)
        for name, value in text.statistics_rows(result):
            self._figures.addRow(label(name, "muted"), label(value, "error" if name == "NaN or Inf" else ""))
        self._show_histogram(result)
        self._show_heat_map(result)
        self._histogram.caption = f"{result.name}. {_HISTOGRAM_CAPTION}"
        self._heat_map.caption = f"{result.name}. {self._heat_caption.text()}"
        self._pages.setCurrentIndex(2)

    def _histogram_table(self) -> Table:
        counts, low, high = (self.result.histogram, self.result.min, self.result.max) if self.result else ((), 0, 0)
        edges = np.linspace(low or 0, high or 0, len(counts) + 1).tolist()
        return Table(("from", "to", "count"), list(zip(edges, edges[1:], counts, strict=False)))

    def _histogram_tooltip(self, x: float, _: float) -> str | None:
        bins = self._histogram_table().rows
        return _BIN_TOOLTIP.format(*bins[int(x * len(bins))]) if bins and 0 <= x < 1 else None

    def _heat_map_table(self) -> Table:
        rows = enumerate(self.result.heat_map if self.result else ())
        return Table(("row", "column", "magnitude"), [(y, *cell) for y, cells in rows for cell in enumerate(cells)])

    def _heat_map_tooltip(self, x: float, y: float) -> str | None:
        if not (self.result and 0 <= x < 1 and 0 <= y < 1):
            return None
        cells = self.result.heat_map[int(y * len(self.result.heat_map))]
        largest = cells[int(x * len(cells))]
        return "NaN or Inf" if largest is None else f"The largest magnitude here is {largest:.3g}"

    @theme.redrawn
    def _show_histogram(self, result: TensorStatistics) -> None:
        self._bars.setFillBrush(theme.chart_colour("measured"))
        heights, low, high = np.log1p(result.histogram), result.min or 0, result.max or 0
        self._bars.setData(np.linspace(0, 1, len(heights) + 1), heights)
        ticks = [(0.5, f"{low:.3g}")] if low == high else [(0.0, f"{low:.3g}"), (1.0, f"{high:.3g}")]
        if low < 0 < high and 0.25 < (zero := low / (low - high)) < 0.75:
            ticks.append((zero, "0"))
        self._histogram.getAxis("bottom").setTicks([ticks])
        self._histogram.setRange(xRange=(-0.16, 1.16), yRange=(0, heights.max() or 1), padding=0)

    @theme.redrawn
    def _show_heat_map(self, result: TensorStatistics) -> None:
        cells = np.array(result.heat_map, float)
        top = np.nan_to_num(cells).max()
        shades = pg.ColorMap(None, [theme.colours().surface, theme.chart_colour("measured")])
        pixels = shades.map(np.nan_to_num(cells) / (top or 1))
        pixels[np.isnan(cells)] = QColor(theme.chart_colour("bad")).getRgb()
        self.image.setImage(pixels, levels=(0, 255), rect=QRectF(0, 0, 1, 1))
        bad = "; red: NaN, Inf" if result.non_finite_count else ""
        is_all_bad = result.max is None and result.non_finite_count
        self._heat_caption.setText("Every value is NaN or Inf" if is_all_bad else f"Magnitude, up to {top:.3g}{bad}")
        columns = result.shape[-1] if result.shape else 1
        for side, length in (("bottom", columns), ("left", int(np.prod(result.shape[:-1])))):
            self._heat_map.getAxis(side).setTicks([[(0, "0"), (1, f"{length:,}")]])
        self._heat_map.setRange(xRange=(-0.03, 1.14), yRange=(-0.1, 1.1), padding=0)
