"""Real steps on the engine's device, stock and then tiled, beside their prediction."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtWidgets import QMessageBox, QWidget

from ...engine.errors import WorkerDied
from ...engine.findings import Finding
from ...engine.requests import Measure, Step
from ...engine.results import Measurement
from .. import fit_text
from .bridge import Engine
from .findings_view import FindingsView, as_table
from .fit_charts import StepChart
from .progress_view import ProgressView
from .widgets import Card, button, column, row

_PURPOSE = "Loads the model on the engine's device, and takes two real steps on random tokens: stock, and then tiled."


class MeasureView(QWidget):
    def __init__(self, engine: Engine, step: Callable[[], Step]) -> None:
        super().__init__()
        self._engine, self._step = engine, step
        self.measured: list[Measurement] = []
        self.question: QMessageBox | None = None
        self.chart: StepChart | None = None
        self.run_button, self.progress = button("Measure", self._run, "primary"), ProgressView(parts=False)
        self.figures = FindingsView(most_height=130)
        self.figures.setPlainText(_PURPOSE)
        top = Card(column(row((self.figures, 1), column(self.run_button, None)), self.progress))
        self._box = column(top, None, spacing=10)
        self.setLayout(self._box)
        self.progress.hide()

    def _run(self) -> None:
        try:
            request = Measure(**vars(self._step()))
        except ValueError as error:
            self.figures.show_findings((), verdict=("error", str(error)))
            return
        self.measured = []
        self.figures.setPlainText(_PURPOSE)
        if self.chart:
            self.chart.hide()
        self._start(request)

    def _start(self, request: Measure) -> None:
        job, begun = self._engine.submit(request), list[Measurement]()
        self.progress.follow(job, "Measuring")
        self._set_running(True)
        job.step_begun.connect(lambda event: begun.append(event.unfinished))
        job.ended.connect(lambda: self._set_running(False))
        job.done.connect(lambda result: self._on_done(request, result))
        job.failed.connect(lambda finding: self._on_failed(request, finding, begun))

    def _set_running(self, running: bool) -> None:
        self.progress.setVisible(running)
        self.run_button.setEnabled(not running)

    def _on_failed(self, request: Measure, finding: Finding, begun: list[Measurement]) -> None:
        if begun and WorkerDied.ran_out_of_memory(finding):
            self._take(request, begun[0])
        else:
            self.figures.show_findings([finding])

    def _on_done(self, request: Measure, result: Measurement) -> None:
        if result.outcome != "skipped":
            self._take(request, result)
            return
        yes, no = QMessageBox.StandardButton.Yes, QMessageBox.StandardButton.No
        self.question = box = QMessageBox(
            QMessageBox.Icon.Warning, "Measure", fit_text.question(result), yes | no, self
        )
        box.setDefaultButton(no)
        box.finished.connect(
            lambda answer: self._start(replace(request, insist=True)) if answer == yes else self._take(request, result)
        )
        box.finished.connect(box.deleteLater)
        box.open()

    def _take(self, request: Measure, result: Measurement) -> None:
        self.measured.append(result)
        headers = (f"{request.batch} × {request.tokens:,} tokens on {result.device.id}", "Stock", "Tiled")
        self.figures.setHtml(as_table(headers[: len(self.measured) + 1], fit_text.measured_rows(self.measured)))
        if self.chart is None:
            self.chart = StepChart()
            self._box.insertWidget(1, self.chart, 100)
        self.chart.show_measured(self.measured)
        self.chart.show()
        if not request.tiled:
            self._start(replace(request, tiled=True, insist=False))
