"""The dialog that merges the open adapter into its base model."""

from PySide6.QtWidgets import QWidget

from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.panels.common.write_dialog import WriteDialog
from weighbridge.engine.api.requests import Merge
from weighbridge.engine.api.results.checkpoints import Inspection


class MergeDialog(WriteDialog):
    request_type, verb, output_suffix = Merge, "Merge", "merged"
    explanation = "Writes the base model with this adapter merged in, and with the adapter's tokenizer if it has one."

    def __init__(self, parent: QWidget, engine: EngineClient, adapter: Inspection, base: str) -> None:
        super().__init__(parent, engine, adapter, base)
        self.form.add("dtype", "Data type", titles={None: "The base model's"})
        self.form.changed.connect(self.show_run_button)
        self.form["base"].textChanged.connect(self.show_run_button)
