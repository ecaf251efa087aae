"""The Model panel: will this checkpoint load?"""

from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLineEdit, QPushButton, QStackedWidget

from weighbridge.app.state import next_steps
from weighbridge.app.state.checkpoint import CheckpointState
from weighbridge.app.state.loaded_weights import LoadedWeights
from weighbridge.app.state.saved_fields import saved_text
from weighbridge.app.window.forms.device_box import DeviceBox
from weighbridge.app.window.panels.common.checkpoint_panel import CheckpointPanel
from weighbridge.app.window.panels.common.first_page import FirstPage
from weighbridge.app.window.panels.common.panel import PanelContext
from weighbridge.app.window.panels.common.repair_dialog import RepairDialog
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.containers import Card, Tabs, tabs_of
from weighbridge.app.window.widgets.labels import ElidedLabel
from weighbridge.app.window.widgets.layouts import column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.events import Ending, Event, WorkerLost
from weighbridge.engine.api.requests import Load, Request, Unload
from weighbridge.engine.api.results.checkpoints import Inspection

from .consolidate_dialog import ConsolidateDialog
from .inside.views import InsideViews
from .layers_view import LayersView


class ModelPanel(CheckpointPanel):
    name, kind = "Model", "model"

    def __init__(self, context: PanelContext) -> None:
        super().__init__(context, CheckpointState())
        self.weights = LoadedWeights()
        self._bases: dict[str, str] = {}  # The base of each model that was merged here, by the model's path.
        self.load_status, self.device_box = ElidedLabel("muted"), DeviceBox(self.engine)
        self.load_button, self.unload_button = button("Load", self._load), button("Unload", self._unload)
        self.verify_button = button("Verify checksums", lambda: self.check(checksums=True))
        self.repair_button = button("Repair…", self._repair)
        self.consolidate_button = button("Consolidate…", self._consolidate)
        self.fit_button = button("Plan a fine-tune", self._plan)
        self.diff_button = button("Compare with the base", self._compare_with_base)
        first_page = FirstPage(context)
        self.sample_button = first_page.sample_button
        self.load_progress = ProgressView(per_shard=True)
        self._progress_pages = QStackedWidget()
        self._progress_pages.addWidget(self.check_progress)
        self._progress_pages.addWidget(self.load_progress)
        self._progress_pages.setContentsMargins(0, 8, 0, 0)
        self.layers = LayersView(self.engine, context.notify)
        self.inside = InsideViews(self.engine)
        cards = {title: Card(column(page)) for title, page in self.inside.pages.items()}
        self.content_tabs = tabs_of("Contents of the model", {"Tensors": self.tensors, **cards})
        self.side_tabs = Tabs("Views of the model")
        self.side_tabs.add_page(self.findings, "Findings")
        self.side_tabs.addTab(self._progress_pages, "Shards")
        self.side_tabs.addTab(self.layers, "Layers")

        loading = ((self.load_status, 1), self.device_box, self.load_button, self.unload_button)
        self.load_status.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        side = Card(column((self.side_tabs, 1), row(self.verify_button, *loading)))
        steps: dict[next_steps.Step, QPushButton] = {
            "consolidate": self.consolidate_button,
            "repair": self.repair_button,
            "fit": self.fit_button,
            "diff": self.diff_button,
        }
        self.lay_out(first_page, steps, self.content_tabs, side)
        context.model_merged.connect(self._note_base)
        self.engine.worker_lost.connect(self._on_worker_lost)
        self.check_started.connect(self._show_running_progress)
        self.layers.tensor_clicked.connect(self.select_tensor)
        for view in (self.layers, self.findings):
            view.tensor_clicked.connect(lambda: self.content_tabs.show_page(self.tensors))

    def next_steps(self) -> next_steps.Offer:
        return next_steps.for_model(self.state, has_base=bool(self._base()))

    def saved_state(self) -> dict[str, Any]:
        saved = super().saved_state()
        return saved | {"base": self._bases.get(saved["path"], "")}

    def restore_state(self, saved: dict[str, Any]) -> None:
        self._note_base(saved_text(saved, "base"), saved_text(saved, "path"))
        super().restore_state(saved)

    def request(self) -> Request[Any]:
        if self.inside.is_visible:
            return self.inside.request()
        return self.layers.request() if self.layers.isVisible() else super().request()

    def menu_buttons(self) -> dict[str, QPushButton]:
        return {
            "&Verify checksums": self.verify_button,
            "Re&pair…": self.repair_button,
            "Co&nsolidate…": self.consolidate_button,
            "Plan a &fine-tune": self.fit_button,
            "&Load": self.load_button,
            "&Unload": self.unload_button,
        }

    def reveal_search(self) -> QLineEdit:
        if search := self.inside.visible_search():
            return search
        self.content_tabs.show_page(self.tensors)
        return super().reveal_search()

    def show_checkpoint(self, inspection: Inspection) -> None:
        self._release_weights()
        self.device_box.setHidden(self.state.is_restored)  # Showing it would import torch in the worker.
        self.side_tabs.setCurrentWidget(self._progress_pages)
        self.inside.reset(inspection.path)
        super().show_checkpoint(inspection)
        self.layers.reset(inspection.path)
        self._show_weights()
        self._show_running_progress()
        (self.context.model_restored if self.state.is_restored else self.context.model_changed).emit(inspection)

    def close_checkpoint(self) -> None:
        self._release_weights()
        super().close_checkpoint()
        self.layers.reset("")
        self.inside.reset("")
        self._show_weights()
        self.context.model_changed.emit(None)

    def _release_weights(self) -> None:
        """Free the previous model's weights in the worker, and stop loading them if that is still going on."""
        if self.weights.resident.device or self.weights.is_loading:
            self.load_progress.abandon()
            self.engine.submit(Unload())
        self.weights.reset()

    def _show_findings(self) -> None:
        """Also turn to the shards while a job works through them, and to the findings once it has ended with any."""
        super()._show_findings()
        self.inside.show_findings(self.state.findings)
        findings, shards = self.side_tabs.index_of_page(self.findings), self.side_tabs.indexOf(self._progress_pages)
        if self.side_tabs.currentIndex() in (findings, shards) and not self.load_progress.job:
            self.side_tabs.setCurrentIndex(findings if self.state.findings and not self.state.is_busy else shards)

    def _note_base(self, base: str, merged: str) -> None:
        self._bases[merged] = base

    def _base(self) -> str:
        return self._bases.get(self.state.path_to_reopen, "")

    def _plan(self) -> None:
        self.context.fit_requested.emit({"path": self.state.path_to_reopen})

    def _compare_with_base(self) -> None:
        self.context.diff_requested.emit(self._base(), self.state.path_to_reopen)

    def _repair(self) -> None:
        assert self.state.inspection and self.state.report
        self.open_dialog(RepairDialog(self, self.engine, self.state.inspection, self.state.report))

    def _consolidate(self) -> None:
        assert self.state.inspection
        self.open_dialog(ConsolidateDialog(self, self.engine, self.state.inspection))

    def _load(self) -> None:
        assert self.state.inspection
        job = self.engine.submit(Load(self.state.inspection.path, self.device_box.device))
        self.weights.begin_load()
        self.load_progress.track(job, "Loading")
        self.side_tabs.setCurrentWidget(self._progress_pages)
        self._show_weights()
        self._show_running_progress()
        job.received.connect(self._on_weights_event)
        job.failed.connect(self.context.notify)

    def _unload(self) -> None:
        self.weights.begin_unload()
        self._show_weights()
        job = self.engine.submit(Unload())
        job.received.connect(self._on_weights_event)
        job.ended.connect(self._show_running_progress)

    def _on_weights_event(self, event: Event) -> None:
        self.weights.add_event(event)
        if isinstance(event, Ending):
            self._show_weights()
            if self.check_progress.job:  # The check that the load paused resumes now.
                self._show_running_progress()

    def _on_worker_lost(self, event: WorkerLost) -> None:
        if self.weights.resident.device:
            self._show_running_progress()
        if note := self.weights.lose_worker(event):
            self.context.notify(note)
        self._show_weights()

    def _show_running_progress(self) -> None:
        self._progress_pages.setCurrentWidget(self.load_progress if self.load_progress.job else self.check_progress)

    def _show_weights(self) -> None:
        self.load_status.setText(self.weights.status if self.state.is_readable else "Cannot be loaded")
        self.load_button.setEnabled(self.state.is_readable and self.weights.can_load)
        self.unload_button.setEnabled(self.weights.can_unload)
        self.load_button.setHidden(bool(self.weights.resident.device))
        self.unload_button.setVisible(bool(self.weights.resident.device))
