"""Real steps on the engine's device, stock and then tiled, beside their prediction."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtWidgets import QMessageBox, QSizePolicy, QWidget

from weighbridge.app.present import fit_text
from weighbridge.app.storage.saved_results import SavedResults
from weighbridge.app.window.engine_client import Engine
from weighbridge.app.window.panels.common.run_buttons import RunButtons
from weighbridge.app.window.widgets.basic import Card, ElidedLabel, button, column, row
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.app.window.widgets.rich_text import as_table
from weighbridge.engine.api.errors import WorkerDied
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Measure, Step
from weighbridge.engine.api.results.training import Measurement

from .charts import StepChart

_PURPOSE = (
    "Loads the model, and takes two real steps on random tokens: stock, and then tiled. "
    "They run on the CPU if the plan is for it, and otherwise on the engine's best device."
)


class MeasureView(QWidget):
    def __init__(self, engine: Engine, step: Callable[[], Step]) -> None:
        super().__init__()
        self._engine, self._step = engine, step
        self.measured: list[Measurement] = []
        self.question: QMessageBox | None = None
        self.chart: StepChart | None = None
        self.run_button = button("Measure", self._run, "primary")
        self.progress = ProgressView(parts=False, starter=self.run_button)
        self.figures = FindingsView(most_height=130)
        self.runs, self._settings = RunButtons("step"), ElidedLabel("muted")
        self.runs.changed.connect(self._draw)
        results = row((self.figures, 1), column(self.run_button, None))
        top = Card(column(results, row((self._settings, 1), self.runs), self.progress, spacing=2))
        top.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self._box = column(top, None, spacing=10)
        self.setLayout(self._box)
        self._draw()

    def request(self) -> Measure:
        return Measure(**vars(self._step()))

    def _run(self) -> None:
        try:
            request = self.request()
        except ValueError as error:
            self.figures.show_findings((), verdict=("error", str(error)))
            return
        self.measured = []
        self._start(request)

    def _start(self, request: Measure) -> None:
        job, begun = self._engine.submit(request), list[Measurement]()
        self.progress.follow(job, "Measuring")
        job.step_begun.connect(lambda event: begun.append(event.result_if_killed))
        job.done.connect(lambda result: self._on_done(request, result))
        job.failed.connect(lambda finding: self._on_failed(request, finding, begun))
        job.cancelled.connect(self._restore)

    def _on_failed(self, request: Measure, finding: Finding, begun: list[Measurement]) -> None:
        if begun and WorkerDied.ran_out_of_memory(finding):
            self._take(request, begun[0])
        else:
            self._restore()
            self.figures.show_findings([finding], footer=[self._table] if self._table else [])

    def _restore(self) -> None:
        """Put back the earlier pair of steps, if only half of a new pair has replaced it."""
        if self.measured:
            self.runs.restore()

    def _on_done(self, request: Measure, result: Measurement) -> None:
        if result.outcome != "skipped":
            self._take(request, result)
            return
        yes, no = QMessageBox.StandardButton.Yes, QMessageBox.StandardButton.No
        self.question = box = QMessageBox(
            QMessageBox.Icon.Warning, "Measure", fit_text.run_anyway_question(result), yes | no, self
        )
        box.setDefaultButton(no)
        box.finished.connect(
            lambda answer: (
                self._start(replace(request, run_anyway=True)) if answer == yes else self._take(request, result)
            )
        )
        box.finished.connect(box.deleteLater)
        box.open()

    def _take(self, request: Measure, result: Measurement) -> None:
        """The last steps stay on show until there is one to put in their place."""
        self.measured.append(result)
        command = self._engine.command_for(replace(request, run_anyway=False))
        self.runs.take(SavedResults(command, measured=tuple(self.measured)), is_new=len(self.measured) == 1)
        if not request.tiled:
            self._start(replace(request, tiled=True, run_anyway=False))

    def _draw(self) -> None:
        comparison = self.runs.comparison
        if run := comparison.shown:
            overlays = {
                f"{name}, {fit_text.variant_name(step).lower()}": step
                for name, other in comparison.overlays.items()
                for step in other.measured
            }
            steps = fit_text.by_variant_name(run.measured) | overlays
            heading = f"{comparison.name or 'Measured'} on {run.measured[0].device.id}"
            self._table = as_table(fit_text.measured_table(heading, steps))
            self.figures.show_html(self._table)
            self._settings.setText(run.command)
            if self.chart is None:
                self.chart = StepChart()
                self._box.insertWidget(1, self.chart, 100)
            self.chart.show_measured(run.measured, overlays)
            self.chart.plot.caption = run.command
        else:
            self._table = ""
            self.figures.say(_PURPOSE)
            self._settings.setText("")
        if self.chart:
            self.chart.setVisible(run is not None)
            if run is None:
                self.chart.forget()
