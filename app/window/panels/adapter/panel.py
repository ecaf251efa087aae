"""The Adapter panel: is my adapter good?"""

from typing import Any

from PySide6.QtWidgets import QPushButton

from weighbridge.app.present import score_text
from weighbridge.app.present.blocks import Section
from weighbridge.app.state import next_steps
from weighbridge.app.state.adapter import AdapterState
from weighbridge.app.state.checkpoint import Verdict
from weighbridge.app.state.saved_fields import saved_text
from weighbridge.app.window.forms.path_edit import PathEdit
from weighbridge.app.window.panels.common.checkpoint_panel import CheckpointPanel
from weighbridge.app.window.panels.common.panel import PanelContext
from weighbridge.app.window.panels.common.repair_dialog import RepairDialog
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.containers import Card, tabs_of
from weighbridge.app.window.widgets.empty_page import EmptyPage
from weighbridge.app.window.widgets.labels import label, tooltip
from weighbridge.app.window.widgets.layouts import as_widget, column, row, scroll_area
from weighbridge.engine.api.requests import Request
from weighbridge.engine.api.results.adapters import ModuleSize
from weighbridge.engine.api.results.checkpoints import Inspection

from .checkpoint_box import CheckpointBox
from .merge_dialog import MergeDialog
from .module_map import ModuleMap
from .run_chart import RunChart
from .runtime_table import RuntimeTable
from .score_view import ScoreView
from .spectrum_view import SpectrumView

_MAX_MAP_HEIGHT = 180


class AdapterPanel(CheckpointPanel):
    name, kind = "Adapter", "adapter"
    checks_in_background = False  # An adapter is small, so its check should not wait for a model's.
    state: AdapterState

    def __init__(self, context: PanelContext) -> None:
        super().__init__(context, AdapterState())
        self.base = PathEdit(self.engine, "The base model", "A path or a Hub id, for a fuller check")
        self.suggested_base_button = button("Check with its base", lambda: self.base.pick(self.state.suggested_base))
        self.repair_button, self.merge_button = button("Repair…", self._repair), button("Merge…", self._merge)
        self.score_button = button("Score", self._score)
        self.best_button = button("Open the best checkpoint", self._open_best)
        self.checkpoints, self.module_map = CheckpointBox(self.state.run), ModuleMap()
        self.runtimes, self.spectrum, self.run_chart = RuntimeTable(), SpectrumView(self.engine), RunChart()
        self.score = ScoreView(self.engine, self.state)
        pages = {
            "Findings": self.findings,
            "Runtimes": self.runtimes,
            "Module": self.spectrum,
            "Score": self.score,
            "Run": self.run_chart,
        }
        self.side_tabs = tabs_of("Views of the adapter", pages)
        self._tabs_hiding_map = [self.side_tabs.index_of_page(each) for each in (self.score, self.run_chart)]
        self._map_scroller = scroll_area(self.module_map)
        map_heading = row(label("Updates", "heading"), None, self.module_map.legend)
        self._map_card = Card(column(map_heading, self._map_scroller, spacing=2))

        side = column(self._map_card, (Card(column((self.side_tabs, 1), self.check_progress)), 1), spacing=10)
        base_row = row(self.checkpoints, label("Base", "muted"), (self.base.with_buttons(file_filter=None), 1))
        steps: dict[next_steps.Step, QPushButton] = {
            "repair": self.repair_button,
            "base": self.suggested_base_button,
            "score": self.score_button,
            "merge": self.merge_button,
            "best": self.best_button,
        }
        contents = column(base_row, (self.tensors, 1), spacing=10)
        self.lay_out(self._empty_page(), steps, as_widget(contents), as_widget(side))
        self._connect()

    def _empty_page(self) -> EmptyPage:
        return EmptyPage(
            "Is my adapter good?",
            "Open a LoRA adapter to check, repair, score or merge it.\n"
            "Or open a training run's folder to compare its checkpoints and find the best.",
            button("Open folder…", self.context.choose_folder_requested.emit, "primary"),
            button("Try the sample", self.context.sample_requested.emit),
        )

    def _connect(self) -> None:
        self.base.textChanged.connect(self._on_base_typed)
        self.base.editingFinished.connect(self._check_new_base)
        self.base.picked.connect(self._check_new_base)
        self.side_tabs.currentChanged.connect(lambda index: self._map_card.setHidden(index in self._tabs_hiding_map))
        self.side_tabs.currentChanged.connect(self._show_steps)
        self.module_map.row_clicked.connect(self._on_cell_clicked)
        self.browser.row_selected.connect(self._on_tensor_selected)
        self.run_chart.open_requested.connect(self.context.open_requested)
        self.checkpoints.open_requested.connect(self.context.open_requested)
        self.score.open_requested.connect(self.context.open_requested)
        self.score.changed.connect(self._show_steps)
        self.check_started.connect(self._show_diagnosis)
        self.check_finished.connect(self._show_diagnosis)
        self.context.model_changed.connect(self._on_model_changed)
        self.context.model_restored.connect(self._on_model_changed)
        self.context.sample_written.connect(lambda sample: self.score.text.setText(sample.text))

    def start(self) -> None:
        if self.score.isVisible():
            self.score.start()
        else:
            super().start()

    def request(self) -> Request[Any]:
        if self.score.isVisible():
            return self.score.request()
        if self.spectrum.isVisible() and self.spectrum.request:
            return self.spectrum.request
        return super().request()

    def sections(self) -> list[Section]:
        return super().sections() + self.score.sections()

    def next_steps(self) -> next_steps.Offer:
        compared = None if self.score.progress.job else self.score.comparison.scores
        return next_steps.for_adapter(self.state, scores_well=self.score.scores_well, compared=compared)

    def headline(self) -> tuple[Verdict, str]:
        """Lead with a comparison or a score while the Score tab shows it, and put the check's verdict below."""
        scores, own = self.score.comparison.scores, self.score.result
        if self.side_tabs.currentIndex() != self.side_tabs.index_of_page(self.score):
            return super().headline()
        if not scores:
            if own and self.state.report and not self.state.has_errors:
                return (score_text.severity(own), own.verdict), self.state.verdict[1]
            return super().headline()
        detail = f"{self.state.selected_adapter().name} is open: {self.state.verdict[1]}"
        return (score_text.run_severity(scores), scores.verdict), detail

    def saved_state(self) -> dict[str, Any]:
        return super().saved_state() | {"base": self.state.base, "score": self.score.saved_state()}

    def restore_state(self, saved: dict[str, Any]) -> None:
        self.base.setText(saved_text(saved, "base"))
        self.score.restore_state(saved.get("score"))
        super().restore_state(saved)

    def use_text(self, path: str) -> None:
        """Make a file the text to score, and show the Score tab."""
        self.score.text.pick(path)
        self.side_tabs.show_page(self.score)

    def menu_buttons(self) -> dict[str, QPushButton]:
        return {"Re&pair…": self.repair_button, "&Merge…": self.merge_button}

    def show_checkpoint(self, inspection: Inspection) -> None:
        self.base.setText(self.state.base)
        self.module_map.show_table(self.state.table)
        self.score.reset()
        self._map_scroller.setFixedHeight(min(self.module_map.sizeHint().height() + 4, _MAX_MAP_HEIGHT))
        super().show_checkpoint(inspection)
        if not self.state.is_busy:  # No check has started, so nothing else clears the previous adapter's results.
            self._show_diagnosis()

    def close_checkpoint(self) -> None:
        super().close_checkpoint()
        self.module_map.show_table(self.state.table)
        self.score.reset()
        self._show_diagnosis()

    def _on_model_changed(self, model: Inspection | None) -> None:
        self.state.open_model = model.path if model else ""
        self._show_steps()

    def _on_base_typed(self, text: str) -> None:
        self.state.base = text.strip()

    def _check_new_base(self) -> None:
        if self.state.has_unchecked_base:
            self.check()

    def _show_findings(self) -> None:
        super()._show_findings()
        self.check_progress.setVisible(self.state.is_busy)

    def _show_steps(self) -> None:
        state = self.state
        self.suggested_base_button.setText(f"Check with {'its base' if state.base_from_config else 'the open model'}")
        self.suggested_base_button.setToolTip(tooltip(state.suggested_base))
        self.score_button.setText("Compare checkpoints" if state.run.steps else "Score")
        self.score_button.setEnabled(not self.score.progress.job)
        self._show_verdict()

    def _show_diagnosis(self) -> None:
        diagnosis, run = self.state.diagnosis, self.state.run
        self.module_map.show_updates(diagnosis.modules if diagnosis else ())
        self.runtimes.show_verdicts(diagnosis.runtimes if diagnosis else ())
        self.spectrum.reset()
        self.checkpoints.refresh()
        self.score.refresh()
        self.run_chart.show_run(run.steps, run.last_healthy, run.selected)
        is_browsing_run = run.steps and self.side_tabs.currentIndex() in self._tabs_hiding_map
        if not is_browsing_run:
            self.side_tabs.setCurrentIndex(0)
        self.side_tabs.setTabEnabled(
            self.side_tabs.index_of_page(self.runtimes), bool(diagnosis and diagnosis.runtimes)
        )
        self.side_tabs.setTabVisible(self.side_tabs.index_of_page(self.run_chart), bool(run.steps))
        self._show_steps()

    def _module_at(self, table_row: int) -> ModuleSize | None:
        return self.module_map.module_at(table_row) if self.state.report else None

    def _on_cell_clicked(self, table_row: int) -> None:
        self.browser.select_row(table_row)
        if self._module_at(table_row):
            self.side_tabs.show_page(self.spectrum)

    def _on_tensor_selected(self, table_row: int) -> None:
        self.module_map.highlight(table_row)
        if self.state.inspection and (module := self._module_at(table_row)):
            self.spectrum.show_module(self.state.inspection.path, module)
        else:
            name = self.state.table.tensors[table_row].name
            self.spectrum.show_message(
                name,
                "Singular values are shown only for a healthy pair of LoRA A and B matrices, once the check is done.",
            )

    def _repair(self) -> None:
        assert self.state.report
        adapter = self.state.selected_adapter()
        self.open_dialog(RepairDialog(self, self.engine, adapter, self.state.report, self.state.base))

    def _score(self) -> None:
        """Show the Score tab, and start at once if a text has been chosen."""
        self.side_tabs.show_page(self.score)
        if self.score.text.text().strip():
            self.score.start()
        else:
            self.score.text.setFocus()

    def _open_best(self) -> None:
        assert self.score.comparison.best
        self.context.open_requested.emit(self.score.comparison.best.path)

    def _merge(self) -> None:
        dialog = MergeDialog(
            self, self.engine, self.state.selected_adapter(), self.state.base_for_merging, self.state.findings
        )
        dialog.merged.connect(self.context.model_merged)
        dialog.diff_requested.connect(self.context.diff_requested)
        self.open_dialog(dialog)
