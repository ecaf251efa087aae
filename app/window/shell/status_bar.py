"""The status bar: which engine runs the jobs, on which device and with which torch."""

from PySide6.QtWidgets import QStatusBar

from weighbridge.app.present.text import SYMBOLS, printable
from weighbridge.app.present.window_wording import finding_for_window, for_window
from weighbridge.app.window.engine_client import EngineClient, JobHandle
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.labels import ElidedLabel, tooltip
from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Identify
from weighbridge.engine.api.results.machine import EngineInfo

from .settings_dialog import SettingsDialog

_FLASH_MS = 5000


class StatusBar(QStatusBar):
    """The engine's summary, with buttons for Settings and, if the connection is lost, for reconnecting."""

    def __init__(self, engine: EngineClient) -> None:
        super().__init__(sizeGripEnabled=False)
        self._engine = engine
        self._job: JobHandle | None = None
        self.identity: EngineInfo | None = None
        self.dialog: SettingsDialog | None = None
        self.summary = ElidedLabel("muted")
        self.reconnect_button = button("Reconnect", self.identify_engine, "primary")
        self.settings_button = button("Settings…", self.open_settings, "quiet")
        self.setContentsMargins(10, 0, 6, 2)
        self.addWidget(self.summary, 1)
        self.addPermanentWidget(self.reconnect_button)
        self.addPermanentWidget(self.settings_button)
        self.reconnect_button.hide()
        engine.switched.connect(self.identify_engine)
        engine.worker_failed.connect(self._on_worker_failed)
        engine.memory_sampled.connect(self._on_memory_sample)

    def flash(self, message: str) -> None:
        """Show a message in place of the summary for a few seconds."""
        self.showMessage(printable(message), _FLASH_MS)

    def open_settings(self) -> None:
        self.dialog = SettingsDialog(self.window(), self._engine)
        self.dialog.open()

    def identify_engine(self) -> None:
        """Ask the engine for its device and its versions, which also connects to it if necessary."""
        if self._job:
            self._job.abandon()
        self.identity = None
        self._show_summary("connecting…" if self._engine.choice.host else "starting…")
        self.reconnect_button.hide()
        self._job = self._engine.submit(Identify(), background=True)
        self._job.done.connect(self._show_identity)

    def _show_summary(self, *details: str) -> None:
        self.summary.setText(" · ".join((f"Engine: {self._engine.choice.label}", *details)))

    def _show_identity(self, identity: EngineInfo) -> None:
        self.identity, torch = identity, identity.packages["torch"]
        findings = list(map(finding_for_window, identity.findings))
        unused = [f"{SYMBOLS['warning']} {each.message}" for each in findings if each.code is Code.GPU_UNUSED]
        self._show_summary(identity.device, f"torch {torch}" if torch else "no torch", *unused)
        lines = [
            f"Python {identity.python}, {identity.executable}",
            *(f"{f.message} {f.remedy}" for f in findings),
        ]
        self.summary.setToolTip("".join(map(tooltip, lines)))

    def _on_worker_failed(self, finding: Finding) -> None:
        if finding.has(Trait.ENGINE_UNREACHABLE):
            self.identity = None
            self._show_summary(f"{SYMBOLS['error']} {for_window(finding.message)}")
            self.reconnect_button.show()

    def _on_memory_sample(self) -> None:
        """Refresh the engine's summary if a memory reading arrives while the connection is shown as lost.

        That happens when another job has reconnected to the engine.
        """
        if not self.reconnect_button.isHidden():
            self.identify_engine()
