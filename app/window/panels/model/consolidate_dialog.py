"""The dialog that consolidates the open model into a safetensors folder."""

from typing import Any

from PySide6.QtWidgets import QLineEdit, QWidget

from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.panels.common.write_dialog import WriteDialog
from weighbridge.app.window.widgets.labels import label
from weighbridge.engine.api.requests import Consolidate
from weighbridge.engine.api.results.checkpoints import Inspection


class ConsolidateDialog(WriteDialog):
    """The dialog that writes a checkpoint as a safetensors folder that transformers can load.

    `assumed` has a text field for each config value that the checkpoint does not state, so the user can correct it.
    """

    request_type, verb, output_suffix = Consolidate, "Consolidate", "hf"
    explanation = "Writes a safetensors folder that transformers can load, with a config and the tokenizer if any."

    def __init__(self, parent: QWidget, engine: EngineClient, model: Inspection) -> None:
        super().__init__(parent, engine, model)
        self.form.add("shard_bytes")
        self.form.add("dtype", "Data type", titles={None: "As stored; float16 if quantised"})
        self.form.changed.connect(self.show_run_button)
        self.assumed = {key: QLineEdit(str(value)) for key, value in model.assumed.items()}
        if self.assumed:
            heading = label("The checkpoint does not state these values. Correct any that are wrong.", "heading")
            heading.setContentsMargins(0, 10, 0, 0)
            self.form.rows.addRow(heading)
        for key, field in self.assumed.items():
            self.form.add_row(key, field)
            field.textChanged.connect(self.show_run_button)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"overrides": tuple(f"{key}={each.text()}" for key, each in self.assumed.items())}
