"""The Measure tab: real training steps, stock and then tiled, next to their prediction."""

from collections.abc import Callable

from PySide6.QtWidgets import QMessageBox, QSizePolicy, QWidget

from weighbridge.app.present import fit_text
from weighbridge.app.state.measure import MeasureState
from weighbridge.app.window.panels.common.panel import PanelContext
from weighbridge.app.window.panels.common.saved_results_bar import SavedResultsBar
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.labels import ElidedLabel
from weighbridge.app.window.widgets.layouts import column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.app.window.widgets.rich_text import table_html
from weighbridge.engine.api.events import Ending, Event
from weighbridge.engine.api.requests import Measure
from weighbridge.engine.api.results.training import Measurement

from .step_chart import StepChart

_EXPLANATION = (
    "Measure checks the plan with real training steps on random tokens: first with the unmodified model (stock), and "
    "then with Weighbridge's tiled kernels. It needs the model's weights. The steps run on the engine's own GPU, "
    "whichever card you planned for, or on its CPU if it has no GPU or the plan is for the CPU."
)


class MeasureView(QWidget):
    """A view of a `MeasureState`. `make_request` reads the form, and raises a ValueError if that is invalid."""

    def __init__(self, context: PanelContext, make_request: Callable[[], Measure]) -> None:
        super().__init__()
        self._engine, self._make_request = context.engine, make_request
        self.state = MeasureState()
        self.chart: StepChart | None = None
        self.run_button = button("Measure", self._run, "primary")
        self.progress = ProgressView(start_button=self.run_button)
        self.figures, self._command = FindingsView(max_height=130), ElidedLabel("muted")
        self.saved = SavedResultsBar(self.state.comparison, "step", context.choose_saved_results_requested.emit)
        self.saved.cleared.connect(self.refresh)
        results = row((self.figures, 1), column(self.run_button, None))
        top = Card(column(results, row((self._command, 1), self.saved), self.progress, spacing=2))
        top.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self._column = column(top, None, spacing=10)
        self.setLayout(self._column)
        self.refresh()

    def refresh(self) -> None:
        """Show the state's results in the table and the chart."""
        results = self.state.comparison.shown
        self.saved.refresh()
        self._command.setText(results.command if results else "")
        if results:
            self.figures.show_html(self._table_html())
            if self.chart is None:
                self.chart = StepChart()
                self._column.insertWidget(1, self.chart, 100)
            self.chart.show_measured(results.measured, self.state.overlays(), results.command)
            self.chart.show()
        else:
            self.figures.show_text(_EXPLANATION)
            if self.chart:
                self.chart.hide()
                self.chart.exclude_from_exports()

    def _table_html(self) -> str:
        comparison = self.state.comparison
        if not (results := comparison.shown):
            return ""
        heading = f"{comparison.name or 'Measured'} on {results.measured[0].device.id}"
        return table_html(
            fit_text.measured_table(heading, fit_text.by_variant_name(results.measured) | self.state.overlays())
        )

    def _run(self) -> None:
        try:
            request = self._make_request()
        except ValueError as error:
            self.figures.show_findings((), verdict=("error", str(error)))
            return
        self.state.begin(request, self._engine.command_for(request))
        self._continue()

    def _continue(self) -> None:
        """Start the next step, or first ask whether to run one that is predicted not to fit."""
        if self.state.skipped:
            self._ask_to_run_anyway(self.state.skipped)
        elif request := self.state.next_request:
            job = self._engine.submit(request)
            self.progress.track(job, "Measuring")
            job.received.connect(self._on_event)

    def _on_event(self, event: Event) -> None:
        self.state.add_event(event)
        if isinstance(event, Ending):
            self.refresh()
            if self.state.failures:
                self.figures.show_findings(self.state.failures, footer=list(filter(None, [self._table_html()])))
            self._continue()

    def _ask_to_run_anyway(self, skipped: Measurement) -> None:
        yes, no = QMessageBox.StandardButton.Yes, QMessageBox.StandardButton.No
        box = QMessageBox(QMessageBox.Icon.Warning, "Measure", fit_text.run_anyway_question(skipped), yes | no, self)
        box.setDefaultButton(no)
        box.finished.connect(lambda answer: self._on_answer(run_anyway=answer == yes))
        box.finished.connect(box.deleteLater)
        box.open()

    def _on_answer(self, *, run_anyway: bool) -> None:
        self.state.answer(run_anyway=run_anyway)
        self.refresh()
        self._continue()
