"""The Adapter panel: is my adapter sound?"""

from dataclasses import replace
from typing import Any

from PySide6.QtWidgets import QWidget

from weighbridge.app.present import sections
from weighbridge.app.present.blocks import Section
from weighbridge.app.state.tensor_index import TensorTable
from weighbridge.app.window.engine_client import Engine
from weighbridge.app.window.panels.common.checkpoint_panel import CheckpointPanel
from weighbridge.app.window.widgets.basic import Card, button, column, holder, label, row, scrolling, tabbed
from weighbridge.app.window.widgets.path_fields import PathEdit
from weighbridge.engine.api.requests import Check, Request
from weighbridge.engine.api.results.adapters import Diagnosis, ModuleSize
from weighbridge.engine.api.results.checkpoints import Inspection

from .checkpoint_box import CheckpointBox
from .merge_dialog import MergeDialog
from .module_map import ModuleMap
from .repair_dialog import RepairDialog
from .run_chart import RunChart
from .runtime_matrix import RuntimeMatrix
from .score_view import ScoreView
from .spectrum_view import SpectrumView

_MOST_MAP_HEIGHT = 180


class AdapterPanel(CheckpointPanel):
    scans_in_background = False  # An adapter is small, and should not wait for a model's scan.

    def __init__(self, engine: Engine, empty: QWidget) -> None:
        super().__init__(engine, empty)
        self._checked_base = self._offer = self._open_model = ""
        self.base = PathEdit("The base model", "A path or a Hub id, to check more")
        self.offer_button = button("", self._take_offer)
        self.repair_button, self.merge_button = button("Repair…", self._repair), button("Merge…", self._merge)
        self.checkpoints = CheckpointBox()
        self.module_map = ModuleMap()
        self._scroller = scrolling(self.module_map)
        self.runtimes, self.spectrum, self.run = RuntimeMatrix(), SpectrumView(engine), RunChart()
        self.score = ScoreView(engine, self._any_base)
        pages = {
            "Findings": self.findings,
            "Runtimes": self.runtimes,
            "Module": self.spectrum,
            "Score": self.score,
            "Run": self.run,
        }
        self.side_tabs = tabbed("Views of the adapter", pages)
        map_card = Card(
            column(row(label("Updates", "heading"), None, self.module_map.legend), self._scroller, spacing=2)
        )
        side = column(map_card, (Card(column((self.side_tabs, 1), self.scan_progress)), 1), spacing=10)
        base_row = row(label("Base", "muted"), (self.base.with_buttons(files=None), 1), self.offer_button)
        actions = row(self.checkpoints, self.repair_button, self.merge_button)
        self.arrange(actions, holder(side), above_tree=base_row, share=0.56)

        self.base.editingFinished.connect(self._on_base)
        self.base.picked.connect(self._on_base)
        self._tall_tabs = self._tab_of(self.score), self._tab_of(self.run)
        self.side_tabs.currentChanged.connect(lambda number: map_card.setHidden(number in self._tall_tabs))
        self.module_map.row_clicked.connect(self._on_cell)
        self.browser.row_selected.connect(self._on_selected)
        self.run.open_requested.connect(self.open_requested)
        self.checkpoints.open_requested.connect(self.open_requested)
        self.scan_started.connect(self._on_scan)
        self.checked.connect(self._on_checked)

    @property
    def diagnosis(self) -> Diagnosis | None:
        return self.report.adapter if self.report else None

    def show_checkpoint(self, inspection: Inspection, table: TensorTable) -> None:
        before = self.inspection.adapter if self.inspection else None
        if not (before and inspection.adapter and before.base_model == inspection.adapter.base_model):
            self.base.clear()
        self.module_map.show_table(table)
        self.checkpoints.follow(inspection)
        self.score.reset(self.checkpoints.selected)
        self._scroller.setFixedHeight(min(self.module_map.sizeHint().height() + 4, _MOST_MAP_HEIGHT))
        super().show_checkpoint(inspection, table)
        self._on_scan()

    def check_request(self, path: str, *, checksums: bool) -> Check:
        self._checked_base = self.base.text().strip()
        return Check(path, checksums=checksums, base=self._checked_base or None)

    def start(self) -> None:
        if self.score.isVisible():
            self.score.run_button.click()
        else:
            super().start()

    def request(self) -> Request[Any]:
        if self.score.isVisible():
            return self.score.request()
        if self.spectrum.isVisible() and self.spectrum.request:
            return self.spectrum.request
        return super().request()

    def sections(self) -> list[Section]:
        return super().sections() + ([sections.scores(self.score.result)] if self.score.result else [])

    def close_checkpoint(self) -> None:
        super().close_checkpoint()
        self.module_map.show_table(self.browser.table)
        self.checkpoints.forget()
        self.score.reset("")
        self._show_diagnosis()

    def offer_model(self, path: str) -> None:
        self._open_model = path
        self._show_offer()

    def _show_offer(self) -> None:
        named = self.diagnosis.offered_base if self.diagnosis else None
        self._offer = named or self._open_model
        self.offer_button.setText("Use the one it names" if named else "Use the open model")
        self.offer_button.setVisible(bool(self.report and self._offer and not self.base.text()))

    def _take_offer(self) -> None:
        self.base.pick(self._offer)

    def _on_base(self) -> None:
        if self.inspection and self.base.text().strip() != self._checked_base:
            self.scan()

    def _on_scan(self) -> None:
        self.scan_progress.show()
        self._show_diagnosis()

    def _on_checked(self) -> None:
        self.scan_progress.hide()
        if self.report:
            self.checkpoints.take_report(self.report)
            self.score.adapter = self.checkpoints.selected
        self._show_diagnosis()

    def _show_diagnosis(self) -> None:
        diagnosis = self.diagnosis
        self.module_map.show_marks(diagnosis.modules if diagnosis else ())
        self.runtimes.show_verdicts(diagnosis.runtimes if diagnosis else ())
        self.spectrum.reset()
        run = self.checkpoints
        self.run.show_run(run.steps, run.last_sound, run.selected)
        is_browsing_run = run.steps and self.side_tabs.currentIndex() in self._tall_tabs
        if not is_browsing_run:
            self.side_tabs.setCurrentIndex(0)
        self.side_tabs.setTabEnabled(self._tab_of(self.runtimes), bool(diagnosis and diagnosis.runtimes))
        self.side_tabs.setTabVisible(self._tab_of(self.run), bool(run.steps))
        self.repair_button.setEnabled(bool(diagnosis and diagnosis.runtimes))
        self.merge_button.setEnabled(bool(diagnosis and diagnosis.module_count))
        self._show_offer()

    def _tab_of(self, page: QWidget) -> int:
        return self.side_tabs.indexOf(page.parentWidget() or page)

    def _size_at(self, table_row: int) -> ModuleSize | None:
        return self.module_map.size_at(table_row) if self.report else None

    def _on_cell(self, table_row: int) -> None:
        self.browser.select_row(table_row)
        if self._size_at(table_row):
            self.side_tabs.setCurrentIndex(self._tab_of(self.spectrum))

    def _on_selected(self, table_row: int) -> None:
        self.module_map.highlight(table_row)
        if self.inspection and (size := self._size_at(table_row)):
            self.spectrum.decompose(self.inspection.path, size)
        else:
            self.spectrum.say("It is not part of a sound pair of factors.", self.browser.table.tensors[table_row].name)

    def _selected_adapter(self) -> Inspection:
        """Return what is open, but for a training run give the path and name of the checkpoint on show."""
        assert self.inspection
        if (path := self.checkpoints.selected) == self.inspection.path or not self.checkpoints.steps:
            return self.inspection
        return replace(self.inspection, path=path, name=path.rpartition("/")[2])

    def _repair(self) -> None:
        assert self.report
        self.open_dialog(RepairDialog(self, self.engine, self._selected_adapter(), self.report, self.base.text()))

    def _merge(self) -> None:
        assert self.inspection
        named = self.inspection.adapter.base_model if self.inspection.adapter else None
        self.open_dialog(MergeDialog(self, self.engine, self._selected_adapter(), self._any_base() or named or ""))

    def _any_base(self) -> str:
        return self.base.text().strip() or self._offer
