"""The Kernels panel: which chunk size should I use?"""

from contextlib import suppress
from functools import cached_property
from typing import Any

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QShowEvent

from weighbridge.app.present import sweep_text
from weighbridge.app.present.blocks import Section
from weighbridge.app.present.window_wording import for_window
from weighbridge.app.state.sweep import SweepState
from weighbridge.app.storage.saved_results import SavedResults
from weighbridge.app.window.forms.fields import TextField
from weighbridge.app.window.forms.saved_fields import restore
from weighbridge.app.window.panels.common.panel import Panel, PanelContext
from weighbridge.app.window.panels.common.saved_results_bar import SavedResultsBar
from weighbridge.app.window.widgets.buttons import button, on_enter
from weighbridge.app.window.widgets.clipboard import copy_text
from weighbridge.app.window.widgets.containers import Card, side_card
from weighbridge.app.window.widgets.labels import ElidedLabel, label
from weighbridge.app.window.widgets.layouts import column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.app.window.widgets.verdict_bar import VerdictBar
from weighbridge.engine.api.events import Ending, Event, PointMeasured, SweepPlanned
from weighbridge.engine.api.options import InvalidOption
from weighbridge.engine.api.requests import Sweep
from weighbridge.engine.api.results.checkpoints import Inspection
from weighbridge.engine.util.units import format_size

from .charts import SweepCharts
from .form import SweepForm

_NO_SWEEP = ("note", "No sweep has been run yet, so there is no chunk size to recommend.")
_RESTORED = ("note", "Your last settings are back. Press Run sweep to measure them.")
_METHOD = "A sweep measures a forward and backward pass, untiled and at each chunk size."


class KernelsPanel(Panel):
    name = "Kernels"

    def __init__(self, context: PanelContext) -> None:
        super().__init__(context)
        self.state = SweepState()
        self.form, self.progress = SweepForm(self.engine), ProgressView()
        self.run_button, self.copy_button = button("Run sweep", self._run), button("Copy Python", self._copy_code)
        self.verdict_bar, self._idle_verdict = VerdictBar(self.copy_button, self.run_button), _NO_SWEEP
        self.title = ElidedLabel("muted")
        self.budget = TextField(self.form.options["budget_bytes"])
        self.budget.setPlaceholderText("none")
        self.budget.setFixedWidth(100)
        self.reason, self.remarks, self.code = label(wrap=True), label(role="muted", wrap=True), label(role="code")
        self.code.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.saved = SavedResultsBar(self.state.comparison, "sweep", context.choose_saved_results_requested.emit)
        self._redraw_timer = QTimer(self, singleShot=True, interval=0)  # Points that arrive together are drawn once.
        self._lay_out()

        on_enter(self.form, self.start)
        self._redraw_timer.timeout.connect(self._refresh)
        self.budget.textChanged.connect(self._on_budget_typed)
        self.saved.cleared.connect(self._refresh)
        context.model_changed.connect(self._on_model_changed)
        context.model_restored.connect(self.form.offer_layers_of)
        self._refresh()

    def _lay_out(self) -> None:
        side = side_card("Sweep", column(self.form, None), self.progress, width_characters=38)
        self._advice = Card(column(self.reason, self.remarks, self.code, spacing=4))
        self._chart_slot = column()
        top = row(label("Memory budget"), self.budget, None, self.saved)
        results = column(top, self.title, (self._chart_slot, 1), self._advice, spacing=8)
        self.setLayout(column(self.verdict_bar, (row(side, (results, 1), spacing=10), 1)))
        self.progress.hide()

    @cached_property
    def charts(self) -> SweepCharts:
        """The charts. They are made when the panel is first shown or has a sweep, because charts are slow to make."""
        self._chart_slot.addWidget(charts := SweepCharts())
        charts.budget_dragged.connect(lambda size_bytes: self.budget.setText(format_size(size_bytes)))
        return charts

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        if not self._chart_slot.count():
            self._refresh()

    def start(self) -> None:
        self.run_button.click()

    def request(self) -> Sweep:
        return self.form.request(self.state.budget_bytes)

    def sections(self) -> list[Section]:
        return self.saved.sections()

    def saved_state(self) -> dict[str, Any]:
        return self.form.saved_state() | {"budget": self.budget.text()}

    def restore_state(self, saved: dict[str, Any]) -> None:
        fresh = self.saved_state()
        self.form.restore_state(saved)
        restore(self.budget, saved.get("budget"))
        self._idle_verdict = _NO_SWEEP if self.saved_state() == fresh else _RESTORED
        self._show_recommendation()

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
            self.state.problem = ("error", str(error)), "Correct it in the form, and run the sweep again."
            self._show_recommendation()
            return
        job = self.engine.submit(request)
        self.state.begin(self.engine.command_for(request))
        self.progress.track(job, "Sweeping")
        self.progress.show()
        job.ended.connect(self.progress.hide)
        job.received.connect(self._on_event)
        job.failed.connect(lambda finding: self.isVisible() or self.context.notify(finding))
        self._show_recommendation()

    def _on_event(self, event: Event) -> None:
        self.state.add_event(event)
        if isinstance(event, PointMeasured):
            self._redraw_timer.start()
        elif isinstance(event, SweepPlanned):
            self._show_recommendation()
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
        if self.state.report or self.isVisible() or self._chart_slot.count():
            self.charts.show_sweeps(self.state.report, self.state.planned_chunks_tokens, self.state.overlays())
        self._show_recommendation()

    def _show_recommendation(self) -> None:
        state, report = self.state, self.state.report
        recommended = report.recommended if report else None
        verdict, detail = state.headline() or (self._idle_verdict, _METHOD)
        self.verdict_bar.show_verdict(verdict, detail)
        self.title.setText(state.title)  # It says what the charts show while the verdict is about another sweep.
        self.title.setVisible(state.title not in ("", detail))
        self.run_button.setEnabled(not state.is_running)
        self.copy_button.setVisible(recommended is not None and not state.is_running)
        best = self.copy_button if recommended and not state.problem else self.run_button
        self.verdict_bar.recommend(None if state.is_running else best)
        reason = sweep_text.verdict(report)[1] if report and report.points else ""
        code = recommended.python if recommended else ""
        texts = {self.reason: reason, self.remarks: for_window(state.remarks), self.code: code}
        for widget, text in texts.items():
            widget.setText(text)
            widget.setVisible(bool(text))
        self._advice.setVisible(any(texts.values()))
        if report:
            self.charts.show_recommendation(report.budget_bytes, recommended.chunk_tokens if recommended else None)

    def _copy_code(self) -> None:
        assert self.state.report and self.state.report.recommended
        copy_text(f"{sweep_text.python_snippet(self.state.report.recommended)}\n")
