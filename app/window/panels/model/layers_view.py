"""A model's norms and largest values by layer."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QStackedWidget

from weighbridge.app.window.charts.layer_chart import LayerChart
from weighbridge.app.window.engine_client import Engine
from weighbridge.app.window.widgets.basic import ElidedLabel, button, choice, column, holder, label, row
from weighbridge.app.window.widgets.notice import Tell
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.requests import SurveyLayers
from weighbridge.engine.api.results.analysis import LayerSurvey
from weighbridge.engine.util.units import plural


class LayersView(QStackedWidget):
    tensor_clicked = Signal(str)

    def __init__(self, engine: Engine, tell: Tell) -> None:
        super().__init__()
        self._engine, self._tell, self._path = engine, tell, ""
        self.result: LayerSurvey | None = None
        self.chart: LayerChart | None = None
        self.run_button = button("Measure every tensor", self._run)
        self.progress = ProgressView(parts=False, starter=self.run_button)
        self.figure, self.verdict = choice(("Largest value", "largest"), ("Norm", "norm")), ElidedLabel("muted")
        self.figure.setAccessibleName("Figure")
        self.figure.currentIndexChanged.connect(self._draw)
        purpose = label(
            "Chart each layer's norms and largest values, to find a tensor that is finite but wrong.",
            "muted",
            wrap=True,
        )
        self._results = column(row(self.figure, (self.verdict, 1)), spacing=4)
        self.addWidget(holder(column(purpose, row(self.run_button, None), self.progress, None)))
        self.addWidget(holder(self._results))
        self.setContentsMargins(0, 8, 0, 0)

    def reset(self, path: str) -> None:
        self._path, self.result = path, None
        self.progress.abandon()
        if self.chart:
            self.chart.show_points((), "")
        self.setCurrentIndex(0)

    def request(self) -> SurveyLayers:
        return SurveyLayers(self._path)

    def _run(self) -> None:
        job = self._engine.submit(self.request(), background=True)
        self.progress.follow(job, "Measuring")
        job.done.connect(self._on_done)
        job.failed.connect(self._tell)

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
        self.chart.show_points(getattr(self.result, self.figure.currentData()), self.figure.currentText())
        outliers = [point.tensor for point in self.chart.points if point.outlier]
        self.verdict.setText(
            f"{plural(len(outliers), 'outlier')}: {', '.join(outliers[:3])}" if outliers else "Nothing stands out"
        )
