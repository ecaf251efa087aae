"""The Diff panel: what changed between two checkpoints?"""

from PySide6.QtWidgets import QFormLayout, QStackedWidget

from weighbridge.app.present import sections, text
from weighbridge.app.present.blocks import Section
from weighbridge.app.state.diff import DiffState
from weighbridge.app.window.charts.layer_chart import LayerChart
from weighbridge.app.window.forms.path_edit import PathEdit
from weighbridge.app.window.panels.common.panel import Panel, PanelContext
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.empty_page import EmptyPage
from weighbridge.app.window.widgets.labels import ElidedLabel, label
from weighbridge.app.window.widgets.layouts import as_widget, column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.requests import Diff
from weighbridge.engine.api.results.analysis import Difference
from weighbridge.engine.api.results.checkpoints import Inspection

from .changes_table import ChangesTable

_EXPLANATION = "Enter two checkpoints, in any format and however they are sharded, to see how much each tensor changed."


class DiffPanel(Panel):
    name = "Diff"

    def __init__(self, context: PanelContext) -> None:
        super().__init__(context)
        self.state = DiffState()
        self.chart: LayerChart | None = None
        self.a, self.b = PathEdit(self.engine, "The earlier checkpoint"), PathEdit(self.engine, "The later checkpoint")
        self.run_button, self.progress = button("Compare", self._run, "primary"), ProgressView()
        self.verdict, self._paths, self.table = ElidedLabel("heading"), ElidedLabel("muted"), ChangesTable()
        self._chart_column = column(label("Relative change, ‖B − A‖ / ‖A‖", "heading"))
        table_card = Card(column(self.verdict, self._paths, self.table, spacing=2))
        self._pages = QStackedWidget()
        self._pages.addWidget(EmptyPage("What changed?", _EXPLANATION))
        self._pages.addWidget(as_widget(row((table_card, 1), (Card(self._chart_column), 1), spacing=10)))

        form = QFormLayout(verticalSpacing=6)
        for name, field in (("A", self.a), ("B", self.b)):
            form.addRow(name, field.with_buttons())
            field.textChanged.connect(self._update_run_button)
            field.returnPressed.connect(self.run_button.click)
        form_card = Card(column(row((form, 1), self.run_button), self.progress))
        self.setLayout(column(form_card, (self._pages, 1), spacing=10))
        self.progress.hide()
        self._update_run_button()
        context.model_changed.connect(self._suggest_model)

    def start(self) -> None:
        self.run_button.click()

    def request(self) -> Diff:
        if not self._has_both_paths():
            raise ValueError("Enter both checkpoints first.")
        return Diff(self.a.text(), self.b.text())

    def sections(self) -> list[Section]:
        return [sections.difference(self.state.result, self.state.changes)] if self.state.result else []

    def _suggest_model(self, model: Inspection | None) -> None:
        if model:
            self.a.suggest(model.path)

    def _has_both_paths(self) -> bool:
        return bool(self.a.text().strip() and self.b.text().strip())

    def _update_run_button(self) -> None:
        self.run_button.setEnabled(self._has_both_paths() and not self.progress.job)

    def _run(self) -> None:
        job = self.engine.submit(self.request())
        self.state.begin()
        self.progress.track(job, "Comparing")
        self.progress.show()
        self._update_run_button()
        job.received.connect(self.state.add_event)
        job.ended.connect(self.progress.hide)
        job.ended.connect(self._update_run_button)
        job.done.connect(self._show_result)
        job.failed.connect(self.context.notify)

    def _show_result(self, result: Difference) -> None:
        if self.chart is None:
            self.chart = LayerChart("Relative change by layer")
            self.chart.tensor_clicked.connect(lambda name: self.table.selectRow(self.state.row_of(name)))
            self._chart_column.addWidget(self.chart, 1)
        self.verdict.setText(text.difference_summary(result))
        self._paths.setText(f"{result.a} → {result.b}")
        self.table.show_changes(self.state.changes)
        self.chart.show_points(result.by_layer, "Relative change", percent=True)
        self._pages.setCurrentIndex(1)
