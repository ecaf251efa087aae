"""The dialog that merges the open adapter into its base model."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.panels.common.write_dialog import WriteDialog
from weighbridge.app.window.widgets.buttons import button
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Merge, Request
from weighbridge.engine.api.results.checkpoints import Inspection, WrittenCheckpoint


class MergeDialog(WriteDialog):
    request_type, verb, output_suffix = Merge, "Merge", "merged"
    explanation = "Writes the base model with this adapter merged in, and with the adapter's tokenizer if it has one."
    merged = Signal(str, str)
    """Carries the base and the merged model, once that is written."""
    diff_requested = Signal(str, str)

    def __init__(
        self, parent: QWidget, engine: EngineClient, adapter: Inspection, base: str, findings: Sequence[Finding]
    ) -> None:
        super().__init__(parent, engine, adapter, base)
        self.form.add("dtype", "Data type", titles={None: "The base model's"})
        if any(finding.code is Code.MERGE_ROUNDED_AWAY for finding in findings):
            self.form.show_values({"dtype": "float32"})
        self.form.changed.connect(self.show_run_button)
        self.form["base"].textChanged.connect(self.show_run_button)
        self._merged_base = ""
        self.diff_button = button("Compare with the base", self._compare_with_base)
        self.buttons.insertWidget(self.buttons.indexOf(self.open_button), self.diff_button)
        self.diff_button.hide()
        self.written_changed.connect(self.diff_button.setVisible)

    def start(self, request: Request[Any]) -> None:
        assert isinstance(request, Merge)
        self._merged_base = request.base
        super().start(request)

    def show_result(self, result: WrittenCheckpoint) -> None:
        super().show_result(result)
        self.merged.emit(self._merged_base, result.path)

    def _compare_with_base(self) -> None:
        self.diff_requested.emit(self._merged_base, self.written)
        self.accept()
