"""The Diff panel: what changed between two checkpoints?"""

from typing import Any

from PySide6.QtWidgets import QStackedWidget

from weighbridge.app.present import sections
from weighbridge.app.present.blocks import Section
from weighbridge.app.state.diff import DiffState
from weighbridge.app.state.saved_fields import saved_text
from weighbridge.app.window.charts.layer_chart import LayerChart
from weighbridge.app.window.forms.path_edit import PathEdit
from weighbridge.app.window.panels.common.panel import Panel, PanelContext
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.empty_page import EmptyPage
from weighbridge.app.window.widgets.labels import ElidedLabel, label
from weighbridge.app.window.widgets.layouts import as_widget, column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.app.window.widgets.verdict_bar import VerdictBar
from weighbridge.engine.api.events import Ending, Event
from weighbridge.engine.api.requests import Diff
from weighbridge.engine.api.results.analysis import Difference
from weighbridge.engine.api.results.checkpoints import Inspection

from .changes_table import ChangesTable

_EXPLANATION = "See how much each tensor changed from A to B, in any format and however they are sharded."


class DiffPanel(Panel):
    name = "Diff"

    def __init__(self, context: PanelContext) -> None:
        super().__init__(context)
        self.state = DiffState()
        self.chart: LayerChart | None = None
        self.a, self.b = PathEdit(self.engine, "The earlier checkpoint"), PathEdit(self.engine, "The later checkpoint")
        self.run_button, self.progress = button("Compare", self._run, "primary"), ProgressView()
        self.check_button = button("Check B", self._check_later_one)
        self.verdict_bar = VerdictBar(self.check_button, self.run_button)
        self._paths, self.table = ElidedLabel("muted"), ChangesTable()
        self._chart_column = column(label("Relative change, ‖B − A‖ / ‖A‖", "heading"))
        table_card = Card(column(self._paths, self.table, spacing=2))
        self._chart_card = Card(self._chart_column)
        self._pages = QStackedWidget()
        self._pages.addWidget(EmptyPage("What changed?", _EXPLANATION))
        self._pages.addWidget(as_widget(row((table_card, 1), (self._chart_card, 1), spacing=10)))

        for field in (self.a, self.b):
            field.textChanged.connect(self._on_path_changed)
            field.returnPressed.connect(self.run_button.click)
        form = row(label("A", "heading"), self.a.with_buttons(), label("  B", "heading"), self.b.with_buttons())
        self.setLayout(column(self.verdict_bar, form, self.progress, (self._pages, 1), spacing=10))
        self.progress.hide()
        self._show_verdict()
        context.model_changed.connect(self._suggest_model)
        context.diff_requested.connect(self._compare)

    def start(self) -> None:
        self.run_button.click()

    def request(self) -> Diff:
        if not self._has_both_paths():
            raise ValueError("Enter both checkpoints first.")
        return Diff(self.a.text(), self.b.text())

    def sections(self) -> list[Section]:
        return [sections.difference(self.state.result, self.state.changes)] if self.state.result else []

    def saved_state(self) -> dict[str, Any]:
        return {"a": self.a.text(), "b": self.b.text()}

    def restore_state(self, saved: dict[str, Any]) -> None:
        self.a.setText(saved_text(saved, "a"))
        self.b.setText(saved_text(saved, "b"))

    def _compare(self, base: str, model: str) -> None:
        self.a.setText(base)
        self.b.setText(model)
        self.context.panel_requested.emit(self.name)
        self._run()

    def _check_later_one(self) -> None:
        self.context.open_requested.emit(self.b.text())

    def _suggest_model(self, model: Inspection | None) -> None:
        if model and model.path != self.b.text():
            self.a.suggest(model.path)

    def _has_both_paths(self) -> bool:
        return bool(self.a.text().strip() and self.b.text().strip())

    def _on_path_changed(self) -> None:
        if not self.progress.job:
            self.state.change_paths(has_both=self._has_both_paths())
        self._show_verdict()

    def _show_verdict(self) -> None:
        self.verdict_bar.show_verdict(self.state.verdict, self.state.detail)
        self.check_button.setVisible(bool(self.state.result and self.b.text().strip()) and not self.progress.job)
        self.run_button.setEnabled(self._has_both_paths() and not self.progress.job)

    def _run(self) -> None:
        job = self.engine.submit(self.request())
        self.state.begin()
        self.progress.track(job, "Comparing")
        self.progress.show()
        self._show_verdict()
        job.received.connect(self._on_event)
        job.done.connect(self._show_result)

    def _on_event(self, event: Event) -> None:
        self.state.add_event(event)
        if isinstance(event, Ending):
            self.progress.hide()
            self._show_verdict()

    def _show_result(self, result: Difference) -> None:
        if self.chart is None:
            self.chart = LayerChart("Relative change by layer")
            self.chart.tensor_clicked.connect(lambda name: self.table.selectRow(self.state.row_of(name)))
            self._chart_column.addWidget(self.chart, 1)
        self._paths.setText(f"{result.a} → {result.b}")
        self.table.show_changes(self.state.changes)
        self.chart.show_points(result.by_layer, "Relative change", percent=True)
        self._chart_card.setVisible(bool(self.chart.points))
        self._pages.setCurrentIndex(1)
