"""The status bar: which engine runs the jobs, on which device and with which torch."""

from PySide6.QtWidgets import QStatusBar

from weighbridge.app.present.text import SYMBOLS, printable
from weighbridge.app.window.engine_client import Engine, JobHandle
from weighbridge.app.window.widgets.basic import ElidedLabel, button, tooltip
from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Identify
from weighbridge.engine.api.results.machine import EngineInfo

from .settings_dialog import SettingsDialog

_FLASH_MS = 5000


class EngineBar(QStatusBar):
    def __init__(self, engine: Engine) -> None:
        super().__init__(sizeGripEnabled=False)
        self._engine = engine
        self._job: JobHandle | None = None
        self.identity: EngineInfo | None = None
        self.dialog: SettingsDialog | None = None
        self.words = ElidedLabel("muted")
        self.reconnect_button = button("Reconnect", self.ask, "primary")
        self.settings_button = button("Settings…", self.open_settings, "quiet")
        self.setContentsMargins(10, 0, 6, 2)
        self.addWidget(self.words, 1)
        self.addPermanentWidget(self.reconnect_button)
        self.addPermanentWidget(self.settings_button)
        self.reconnect_button.hide()
        engine.switched.connect(self.ask)
        engine.trouble.connect(self._on_trouble)
        engine.memory_sampled.connect(self._on_life)

    def flash(self, words: str) -> None:
        self.showMessage(printable(words), _FLASH_MS)

    def open_settings(self) -> None:
        self.dialog = SettingsDialog(self.window(), self._engine)
        self.dialog.open()

    def ask(self) -> None:
        if self._job:
            self._job.abandon()
        self.identity = None
        self._say("connecting…" if self._engine.choice.host else "starting…")
        self.reconnect_button.hide()
        self._job = self._engine.submit(Identify(), background=True)
        self._job.done.connect(self._show)

    def _say(self, *words: str) -> None:
        self.words.setText(" · ".join((f"Engine: {self._engine.choice.label}", *words)))

    def _show(self, identity: EngineInfo) -> None:
        self.identity, torch = identity, identity.packages["torch"]
        unused = [f"{SYMBOLS['warning']} {each.message}" for each in identity.findings if each.code is Code.GPU_UNUSED]
        self._say(identity.device, f"torch {torch}" if torch else "no torch", *unused)
        lines = [
            f"Python {identity.python}, {identity.executable}",
            *(f"{f.message} {f.remedy}" for f in identity.findings),
        ]
        self.words.setToolTip("".join(map(tooltip, lines)))

    def _on_trouble(self, finding: Finding) -> None:
        if finding.has(Trait.ENGINE_UNREACHABLE):
            self.identity = None
            self._say(f"{SYMBOLS['error']} {finding.message}")
            self.reconnect_button.show()

    def _on_life(self) -> None:
        """Any job reconnects too."""
        if not self.reconnect_button.isHidden():
            self.ask()
