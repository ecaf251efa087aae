"""The part of the Score tab that shows which of a training run's checkpoints is best."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from weighbridge.app.window.widgets.layouts import column
from weighbridge.engine.api.results.scoring import RunScores

from .score_chart import ScoreChart

_MIN_HEIGHT = 180


class ComparisonView(QWidget):
    """A comparison's chart, which is built on first use."""

    open_requested = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.chart: ScoreChart | None = None
        self._column = column()
        self.setLayout(self._column)
        self.setMinimumHeight(_MIN_HEIGHT)
        self.hide()

    def show_scores(self, scores: RunScores | None, selected: str) -> None:
        """Show a comparison while `selected` is the open checkpoint. Without one, hide and discard the chart."""
        self.setVisible(scores is not None)
        if scores is None:
            self._discard_chart()
            return
        if self.chart is None:
            self.chart = ScoreChart()
            self.chart.open_requested.connect(self.open_requested)
            self._column.addWidget(self.chart, 1)
        self.chart.show_scores(scores, selected)

    def _discard_chart(self) -> None:
        """Take the chart out of the panel at once, since a report includes every chart that the panel has."""
        if self.chart:
            self.chart.setParent(None)
            self.chart.deleteLater()
            self.chart = None
