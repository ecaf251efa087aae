"""The Layers tab: a chart of each tensor's norm or largest value, by layer."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QStackedWidget

from weighbridge.app.window.charts.layer_chart import LayerChart
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.labels import ElidedLabel, label
from weighbridge.app.window.widgets.layouts import as_widget, column, row
from weighbridge.app.window.widgets.notice import Notify
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.requests import SurveyLayers
from weighbridge.engine.api.results.analysis import LayerSurvey
from weighbridge.engine.util.units import plural


class LayersView(QStackedWidget):
    tensor_clicked = Signal(str)

    def __init__(self, engine: EngineClient, notify: Notify) -> None:
        super().__init__()
        self._engine, self._notify, self._path = engine, notify, ""
        self.result: LayerSurvey | None = None
        self.chart: LayerChart | None = None
        self.run_button = button("Measure every tensor", self._run)
        self.progress = ProgressView(start_button=self.run_button)
        self.statistic, self.verdict = QComboBox(), ElidedLabel("muted")
        self.statistic.addItem("Largest value", "largest")
        self.statistic.addItem("Norm", "norm")
        self.statistic.setAccessibleName("Statistic")
        self.statistic.currentIndexChanged.connect(self._draw)
        explanation = label(
            "Chart each layer's norms and largest values, to find a tensor that is finite but wrong.",
            "muted",
            wrap=True,
        )
        self._results = column(row(self.statistic, (self.verdict, 1)), spacing=4)
        self.addWidget(as_widget(column(explanation, row(self.run_button, None), self.progress, None)))
        self.addWidget(as_widget(self._results))
        self.setContentsMargins(0, 8, 0, 0)

    def reset(self, path: str) -> None:
        """Discard the chart and any running job, and offer to measure the model at `path`."""
        self._path, self.result = path, None
        self.progress.abandon()
        if self.chart:
            self.chart.show_points((), "")
        self.setCurrentIndex(0)

    def request(self) -> SurveyLayers:
        return SurveyLayers(self._path)

    def _run(self) -> None:
        job = self._engine.submit(self.request(), background=True)
        self.progress.track(job, "Measuring")
        job.done.connect(self._on_done)
        job.failed.connect(self._notify)

    def _on_done(self, result: LayerSurvey) -> None:
        self.result = result
        if self.chart is None:
            self.chart = LayerChart("Sizes by layer")
            self.chart.tensor_clicked.connect(self.tensor_clicked)
            self._results.addWidget(self.chart, 1)
        self._draw()
        self.setCurrentIndex(1)

    def _draw(self) -> None:
        assert self.chart
        self.chart.show_points(getattr(self.result, self.statistic.currentData()), self.statistic.currentText())
        outliers = [point.tensor for point in self.chart.points if point.outlier]
        self.verdict.setText(
            f"{plural(len(outliers), 'outlier')}: {', '.join(outliers[:3])}" if outliers else "No outliers"
        )
