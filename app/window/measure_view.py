"""Real steps on the engine's device, stock and then tiled, beside their prediction."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtWidgets import QMessageBox, QSizePolicy, QWidget

from ...engine.errors import WorkerDied
from ...engine.findings import Finding
from ...engine.requests import Measure, Step
from ...engine.results import Measurement
from .. import fit_text
from ..saved_runs import SavedRun
from .bridge import Engine
from .findings_view import FindingsView, as_table
from .fit_charts import StepChart
from .progress_view import ProgressView
from .run_buttons import RunButtons, unique
from .widgets import Card, button, column, row

_PURPOSE = "Loads the model on the engine's device, and takes two real steps on random tokens: stock, and then tiled."


class MeasureView(QWidget):
    def __init__(self, engine: Engine, step: Callable[[], Step]) -> None:
        super().__init__()
        self._engine, self._step = engine, step
        self.measured: list[Measurement] = []
        self.overlays: dict[str, Measurement] = {}
        self._heading = self._command = ""
        self.question: QMessageBox | None = None
        self.chart: StepChart | None = None
        self.run_button, self.progress = button("Measure", self._run, "primary"), ProgressView(parts=False)
        self.figures = FindingsView(most_height=130)
        self.figures.say(_PURPOSE)
        self.runs = RunButtons("step", self.saved_run)
        self.runs.cleared.connect(self._clear_overlays)
        actions = column(row(None, self.run_button), None, self.runs)
        top = Card(column(row((self.figures, 1), actions), self.progress))
        top.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self._box = column(top, None, spacing=10)
        self.setLayout(self._box)
        self.progress.hide()

    def request(self) -> Measure:
        return Measure(**vars(self._step()))

    def saved_run(self) -> SavedRun | None:
        return SavedRun(self._command, measured=tuple(self.measured)) if self.measured else None

    def show_saved(self, name: str, run: SavedRun) -> None:
        """Over the steps on show, if there are any."""
        if self.measured or self.progress.job:
            for step in run.measured:
                if step not in self.overlays.values():
                    self.overlays[unique(f"{name}, {fit_text.name(step).lower()}", self.overlays)] = step
        else:
            self.measured, self._command = list(run.measured), run.command
            self._heading = f"{name}, on {run.measured[0].device.id}"
        self._draw()

    def _clear_overlays(self) -> None:
        self.overlays = {}
        self._draw()

    def _run(self) -> None:
        try:
            request = self.request()
        except ValueError as error:
            self.figures.show_findings((), verdict=("error", str(error)))
            return
        self.measured, self._command = [], self._engine.command_for(request)
        self._draw()
        self.figures.say(_PURPOSE)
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
        self._heading = f"{request.batch} × {request.tokens:,} tokens on {result.device.id}"
        self._draw()
        if not request.tiled:
            self._start(replace(request, tiled=True, insist=False))

    def _draw(self) -> None:
        self.runs.follow(overlaid=bool(self.overlays))
        if self.measured:
            headers = (self._heading, *map(fit_text.name, self.measured), *self.overlays)
            self.figures.show_html(as_table(headers, fit_text.measured_rows([*self.measured, *self.overlays.values()])))
            if self.chart is None:
                self.chart = StepChart()
                self._box.insertWidget(1, self.chart, 100)
            self.chart.show_measured(tuple(self.measured), self.overlays)
        if self.chart:
            self.chart.setVisible(bool(self.measured))
