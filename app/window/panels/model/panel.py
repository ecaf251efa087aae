"""The Model panel: will this checkpoint load?"""

from typing import Any

from PySide6.QtWidgets import QStackedWidget, QWidget

from weighbridge.app.state.tensor_index import TensorTable
from weighbridge.app.window.engine_client import Engine
from weighbridge.app.window.panels.common.checkpoint_panel import CheckpointPanel
from weighbridge.app.window.widgets.basic import Card, Tabs, button, column, holder, label, row
from weighbridge.app.window.widgets.device_box import DeviceBox
from weighbridge.app.window.widgets.notice import Tell
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import WorkerLost
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Load, Request, Unload
from weighbridge.engine.api.results.checkpoints import Inspection
from weighbridge.engine.api.results.machine import LoadedWeightsInfo
from weighbridge.engine.util.units import format_size

from .consolidate_dialog import ConsolidateDialog
from .layers_view import LayersView


class ModelPanel(CheckpointPanel):
    def __init__(self, engine: Engine, empty: QWidget, tell: Tell) -> None:
        super().__init__(engine, empty)
        self._tell = tell
        self.resident = LoadedWeightsInfo()
        self.residence = label(role="muted")
        self.device_box = DeviceBox(engine)
        self.load_button, self.unload_button = button("Load", self._load, "primary"), button("Unload", self._unload)
        self.load_progress = ProgressView(parts=True)
        self._progress = QStackedWidget()
        self._progress.addWidget(self.scan_progress)
        self._progress.addWidget(self.load_progress)
        self.layers = LayersView(engine, tell)
        self.side_tabs = Tabs("Views of the model")
        self.side_tabs.addTab(self._progress, "Parts")
        self.side_tabs.addTab(self.layers, "Layers")
        self._progress.setContentsMargins(0, 8, 0, 0)
        self.verify_button = button("Verify checksums", lambda: self.scan(checksums=True))
        self.consolidate_button = button("Consolidate…", self._consolidate)
        side = column(Card(column(self.findings)), (Card(column(self.side_tabs)), 1), spacing=10)
        loading = (self.residence, self.device_box, self.load_button, self.unload_button)
        self.arrange(row(self.verify_button, self.consolidate_button, *loading), holder(side))
        engine.worker_lost.connect(self._on_worker_lost)
        self.scan_started.connect(self._show_current_progress)
        self.layers.tensor_clicked.connect(self.select_named)

    def request(self) -> Request[Any]:
        return self.layers.request() if self.layers.isVisible() else super().request()

    def _let_go(self) -> None:
        if self.resident.device or self.load_progress.job:
            self.load_progress.abandon()
            self.engine.submit(Unload())

    def close_checkpoint(self) -> None:
        self._let_go()
        super().close_checkpoint()
        self.layers.reset("")
        self._show_resident(LoadedWeightsInfo())

    def show_checkpoint(self, inspection: Inspection, table: TensorTable) -> None:
        self._let_go()
        super().show_checkpoint(inspection, table)
        self.layers.reset(inspection.path)
        self.side_tabs.setCurrentIndex(0)
        self.consolidate_button.setEnabled(not any(part.fault for part in inspection.parts))
        self._show_resident(LoadedWeightsInfo())
        self._show_current_progress()

    def _consolidate(self) -> None:
        assert self.inspection
        self.open_dialog(ConsolidateDialog(self, self.engine, self.inspection))

    def _load(self) -> None:
        assert self.inspection
        job = self.engine.submit(Load(self.inspection.path, self.device_box.device))
        self.load_progress.follow(job, "Loading")
        self._progress.setCurrentWidget(self.load_progress)
        self.side_tabs.setCurrentIndex(0)
        self._show_resident(LoadedWeightsInfo())
        job.ended.connect(self._on_load_ended)
        job.done.connect(self._show_resident)
        job.failed.connect(self._tell)

    def _on_load_ended(self) -> None:
        self._show_resident(LoadedWeightsInfo())
        if self.scan_progress.job:  # The scan that Load paused goes on now.
            self._show_current_progress()

    def _unload(self) -> None:
        self.unload_button.setEnabled(False)
        self.residence.setText("Unloading…")
        job = self.engine.submit(Unload())
        job.ended.connect(lambda: self._show_resident(LoadedWeightsInfo()))
        job.ended.connect(self._show_current_progress)

    def _on_worker_lost(self, event: WorkerLost) -> None:
        if self.resident.device:
            if event.killed_to_cancel:
                message = "The engine was restarted to stop that job at once, which unloaded the weights."
                self._tell(Finding("note", Code.ENGINE_RESTARTED, None, message, "Press Load to have them back."))
            self._show_resident(LoadedWeightsInfo())
            self._show_current_progress()
            self.residence.setText("Unloaded, as the engine was restarted")

    def _show_current_progress(self) -> None:
        self._progress.setCurrentWidget(self.load_progress if self.load_progress.job else self.scan_progress)

    def _show_resident(self, resident: LoadedWeightsInfo) -> None:
        self.resident = resident
        readable = self.inspection is not None and not any(part.fault for part in self.inspection.parts)
        state = f"{format_size(resident.size_bytes)} on {resident.device}" if resident.device else "Not loaded"
        self.residence.setText("Loading…" if self.load_progress.job else state if readable else "Cannot be loaded")
        self.load_button.setEnabled(readable and not resident.device and not self.load_progress.job)
        self.unload_button.setEnabled(bool(resident.device))
