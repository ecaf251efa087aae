"""The Model panel: will this checkpoint load?"""

from typing import Any

from PySide6.QtWidgets import QPushButton, QStackedWidget

from weighbridge.app.state.checkpoint import CheckpointState
from weighbridge.app.state.loaded_weights import LoadedWeights
from weighbridge.app.window.forms.device_box import DeviceBox
from weighbridge.app.window.panels.common.checkpoint_panel import CheckpointPanel
from weighbridge.app.window.panels.common.panel import PanelContext
from weighbridge.app.window.panels.common.repair_dialog import RepairDialog
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.containers import Card, Tabs
from weighbridge.app.window.widgets.empty_page import EmptyPage
from weighbridge.app.window.widgets.labels import label
from weighbridge.app.window.widgets.layouts import as_widget, column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.codes import Trait
from weighbridge.engine.api.events import Ending, Event, WorkerLost
from weighbridge.engine.api.requests import Load, Request, Unload
from weighbridge.engine.api.results.checkpoints import Inspection

from .consolidate_dialog import ConsolidateDialog
from .layers_view import LayersView


class ModelPanel(CheckpointPanel):
    name, kind = "Model", "model"

    def __init__(self, context: PanelContext) -> None:
        super().__init__(context, CheckpointState())
        self.weights = LoadedWeights()
        self.load_status, self.device_box = label(role="muted"), DeviceBox(self.engine)
        self.load_button, self.unload_button = button("Load", self._load, "primary"), button("Unload", self._unload)
        self.verify_button = button("Verify checksums", lambda: self.check(checksums=True))
        self.repair_button = button("Repair…", self._repair)
        self.consolidate_button = button("Consolidate…", self._consolidate)
        self.sample_button = button("Try the sample", context.sample_requested.emit, "primary")
        self.load_progress = ProgressView(per_shard=True)
        self._progress_pages = QStackedWidget()
        self._progress_pages.addWidget(self.check_progress)
        self._progress_pages.addWidget(self.load_progress)
        self._progress_pages.setContentsMargins(0, 8, 0, 0)
        self.layers = LayersView(self.engine, context.notify)
        self.side_tabs = Tabs("Views of the model")
        self.side_tabs.addTab(self._progress_pages, "Shards")
        self.side_tabs.addTab(self.layers, "Layers")

        side = column(Card(column(self.findings)), (Card(column(self.side_tabs)), 1), spacing=10)
        loading = (self.load_status, self.device_box, self.load_button, self.unload_button)
        actions = row(self.verify_button, self.repair_button, self.consolidate_button, *loading)
        self.lay_out(self._welcome_page(), actions, as_widget(side))
        self.engine.worker_lost.connect(self._on_worker_lost)
        self.check_started.connect(self._show_running_progress)
        self.layers.tensor_clicked.connect(self.select_tensor)

    def _welcome_page(self) -> EmptyPage:
        return EmptyPage(
            "Will this checkpoint load?",
            "Open a model or an adapter: its folder, or any one of its files.\n"
            "The sample is a small model and a broken adapter, and needs no download.",
            self.sample_button,
            button("Open folder…", self.context.choose_folder_requested.emit),
            below=self.context.recent_lists,
        )

    def request(self) -> Request[Any]:
        return self.layers.request() if self.layers.isVisible() else super().request()

    def menu_buttons(self) -> dict[str, QPushButton]:
        return {
            "&Verify checksums": self.verify_button,
            "Re&pair…": self.repair_button,
            "Co&nsolidate…": self.consolidate_button,
            "&Load": self.load_button,
            "&Unload": self.unload_button,
        }

    def show_checkpoint(self, inspection: Inspection) -> None:
        self._release_weights()
        super().show_checkpoint(inspection)
        self.layers.reset(inspection.path)
        self.side_tabs.setCurrentIndex(0)
        self.consolidate_button.setEnabled(self.state.is_readable)
        self._show_weights()
        self._show_running_progress()
        self.context.model_changed.emit(inspection)

    def close_checkpoint(self) -> None:
        self._release_weights()
        super().close_checkpoint()
        self.layers.reset("")
        self._show_weights()
        self.context.model_changed.emit(None)

    def _release_weights(self) -> None:
        """Free the previous model's weights in the worker, and stop loading them if that is still going on."""
        if self.weights.resident.device or self.weights.is_loading:
            self.load_progress.abandon()
            self.engine.submit(Unload())
        self.weights.reset()

    def _show_findings(self) -> None:
        super()._show_findings()
        faults = (each for each in self.state.findings if not each.has(Trait.NON_FINITE))
        can_help = any(each.has(Trait.FIXED_BY_REPAIR) for each in faults)
        self.repair_button.setEnabled(bool(self.state.report and self.state.is_readable and can_help))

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
        self.side_tabs.setCurrentIndex(0)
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
