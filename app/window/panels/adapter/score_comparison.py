"""The part of the Score tab that shows which of a training run's checkpoints is best."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QSizePolicy, QWidget

from weighbridge.app.present import score_text
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.layouts import column, row
from weighbridge.app.window.widgets.rich_text import severity_html
from weighbridge.engine.api.results.scoring import RunScores

from .score_chart import ScoreChart


class ComparisonView(QWidget):
    """A comparison's verdict, a button that opens the best checkpoint, and the chart, which is built on first use."""

    open_requested = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.chart: ScoreChart | None = None
        self._best_path = ""
        self.verdict = FindingsView(max_height=80)
        self.verdict.setAccessibleName("The best checkpoint")
        self.verdict.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.open_button = button(
            "Open the best checkpoint", lambda: self.open_requested.emit(self._best_path), "primary"
        )
        self._column = column(row((self.verdict, 1), self.open_button), spacing=2)
        self.setLayout(self._column)
        self.hide()

    def show_scores(self, scores: RunScores | None, selected: str, *, is_running: bool) -> None:
        """Show a comparison while `selected` is the open checkpoint. Without one, hide and discard the chart."""
        self.setVisible(scores is not None)
        if scores is None:
            self._discard_chart()
            return
        self.verdict.show_html(severity_html(score_text.run_severity(scores), scores.verdict))
        self._best_path = scores.best.path if scores.best else ""
        self.open_button.setVisible(self._best_path not in ("", selected) and not is_running)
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
