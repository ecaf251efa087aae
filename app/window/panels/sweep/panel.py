"""The Kernels panel: which chunk size should I use?"""

from contextlib import suppress

from PySide6.QtCore import Qt, QTimer

from weighbridge.app.present import sweep_text, text
from weighbridge.app.present.blocks import Section
from weighbridge.app.state.sweep import SweepState
from weighbridge.app.storage.saved_results import SavedResults
from weighbridge.app.window.forms.fields import TextField
from weighbridge.app.window.panels.common.panel import Panel, PanelContext
from weighbridge.app.window.panels.common.saved_results_bar import SavedResultsBar
from weighbridge.app.window.widgets.buttons import button, on_enter
from weighbridge.app.window.widgets.clipboard import copy_text
from weighbridge.app.window.widgets.containers import Card, side_card
from weighbridge.app.window.widgets.labels import ElidedLabel, label
from weighbridge.app.window.widgets.layouts import as_widget, column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.events import Ending, Event, PointMeasured
from weighbridge.engine.api.options import InvalidOption
from weighbridge.engine.api.requests import Sweep
from weighbridge.engine.api.results.checkpoints import Inspection
from weighbridge.engine.util.units import format_size

from .charts import SweepCharts
from .form import SweepForm


class KernelsPanel(Panel):
    name = "Kernels"

    def __init__(self, context: PanelContext) -> None:
        super().__init__(context)
        self.state = SweepState()
        self.form, self.charts, self.progress = SweepForm(self.engine), SweepCharts(), ProgressView()
        self.run_button, self.problem = button("Run sweep", self._run, "primary"), label(role="error", wrap=True)
        self.budget = TextField(self.form.options["budget_bytes"])
        self.budget.setPlaceholderText("none")
        self.budget.setFixedWidth(100)
        self.title, self.verdict, self.reason = ElidedLabel("muted"), ElidedLabel("heading"), label(wrap=True)
        self.remarks = label(role="muted", wrap=True)
        self.code, self.copy_button = label(role="code"), button("Copy", self._copy_code)
        self.code.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.saved = SavedResultsBar(self.state.comparison, "sweep", context.choose_saved_results_requested.emit)
        self._redraw_timer = QTimer(self, singleShot=True, interval=0)  # Points that arrive together are drawn once.
        self._lay_out()

        on_enter(self.form, self.start)
        self._redraw_timer.timeout.connect(self._refresh)
        self.budget.textChanged.connect(self._on_budget_typed)
        self.charts.budget_dragged.connect(lambda size_bytes: self.budget.setText(format_size(size_bytes)))
        self.saved.cleared.connect(self._refresh)
        context.model_changed.connect(self._on_model_changed)
        self._refresh()

    def _lay_out(self) -> None:
        form = column(self.form, self.problem, None)
        side = side_card("Sweep", form, self.progress, self.run_button, width_characters=38)
        self._snippet = as_widget(row((self.code, 1), self.copy_button))
        top = row((column(self.verdict, self.reason, self.remarks, spacing=2), 1), label("Budget"), self.budget)
        advice = Card(column(top, self._snippet, spacing=6))
        results = column(row((self.title, 1), self.saved), (self.charts, 1), advice, spacing=8)
        self.setLayout(row(side, (results, 1), spacing=10))
        self.progress.hide()
        self.problem.hide()

    def start(self) -> None:
        self.run_button.click()

    def request(self) -> Sweep:
        return self.form.request(self.state.budget_bytes)

    def sections(self) -> list[Section]:
        return self.saved.sections()

    def offer_saved_results(self, name: str, results: SavedResults) -> bool:
        if not results.sweep:
            return False
        if self.state.report is None:  # The field shows the saved budget rounded. `open` then restores it exactly.
            self.budget.setText(format_size(results.sweep.budget_bytes) if results.sweep.budget_bytes else "")
        self.state.open(name, results)
        self._refresh()
        return True

    def _on_model_changed(self, model: Inspection | None) -> None:
        if model:
            self.form.use_shapes_of(model)

    def _run(self) -> None:
        try:
            request = self.request()
        except InvalidOption as error:
            self.problem.setText(text.printable(str(error)))
            self.problem.show()
            return
        self.problem.clear()
        self.problem.hide()
        job = self.engine.submit(request)
        self.state.begin(self.engine.command_for(request))
        self.progress.track(job, "Sweeping")
        self.progress.show()
        self.run_button.setEnabled(False)
        job.ended.connect(lambda: self.run_button.setEnabled(True))
        job.received.connect(self._on_event)
        job.failed.connect(self.context.notify)

    def _on_event(self, event: Event) -> None:
        self.state.add_event(event)
        if isinstance(event, PointMeasured):
            self._redraw_timer.start()
        elif isinstance(event, Ending):
            self._refresh()

    def _on_budget_typed(self) -> None:
        budget_bytes = None
        with suppress(InvalidOption):
            budget_bytes = self.budget.value()
        self.state.set_budget(budget_bytes)
        self._show_recommendation()

    def _refresh(self) -> None:
        self._redraw_timer.stop()
        self.saved.refresh()
        self.title.setText(self.state.title)
        self.charts.show_sweeps(self.state.report, self.state.planned_chunks_tokens, self.state.overlays())
        self._show_recommendation()

    def _show_recommendation(self) -> None:
        report = self.state.report
        self._snippet.setVisible(report is not None)
        self.remarks.setText(self.state.remarks)
        self.remarks.setVisible(bool(self.state.remarks))
        if report is None:
            self.verdict.setText("Run a sweep to find your chunk size")
            self.reason.setText("A sweep measures a forward and backward pass, untiled and at each chunk size.")
            return
        recommended = report.recommended
        self.charts.show_recommendation(report.budget_bytes, recommended.chunk_tokens if recommended else None)
        self.copy_button.setEnabled(recommended is not None)
        self.code.setText(recommended.python if recommended else "")
        verdict, reason = sweep_text.verdict(report) if report.points else ("No chunk size measured yet", "")
        self.verdict.setText(verdict)
        self.reason.setText(reason)

    def _copy_code(self) -> None:
        assert self.state.report and self.state.report.recommended
        copy_text(f"{sweep_text.python_snippet(self.state.report.recommended)}\n")
