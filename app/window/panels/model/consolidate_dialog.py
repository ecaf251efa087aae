"""Asks how to consolidate the open model, and does it."""

from PySide6.QtWidgets import QLineEdit, QWidget

from weighbridge.app.window.engine_client import Engine
from weighbridge.app.window.panels.common.write_dialog import WriteDialog
from weighbridge.app.window.widgets.basic import QuantityEdit, choice, label
from weighbridge.engine.api.requests import Consolidate
from weighbridge.engine.api.results.checkpoints import Inspection
from weighbridge.engine.util.units import DTYPES, parse_size


class ConsolidateDialog(WriteDialog):
    def __init__(self, parent: QWidget, engine: Engine, inspection: Inspection) -> None:
        purpose = "Writes a safetensors folder that transformers loads, with a config and any tokenizer."
        super().__init__(parent, engine, inspection, "Consolidate", purpose, "hf")
        self.shard_size = QuantityEdit(parse_size, "5 GB")
        self.dtype = choice(("As stored; float16 if quantised", None), *((name, name) for name in DTYPES))
        self.form.addRow("Shard size", self.shard_size)
        self.form.addRow("Type", self.dtype)
        self.assumed = {key: QLineEdit(str(value)) for key, value in inspection.assumed.items()}
        if self.assumed:
            heading = label("No file states these, so they are assumed. Correct any that you know.", "heading")
            heading.setContentsMargins(0, 10, 0, 0)
            self.form.addRow(heading)
        for key, field in self.assumed.items():
            self.form.addRow(key, field)
        for field in (self.shard_size, *self.assumed.values()):
            field.textChanged.connect(self.offer_to_run)
        self.dtype.currentIndexChanged.connect(self.offer_to_run)

    def request(self) -> Consolidate:
        overrides = tuple(f"{key}={field.text()}" for key, field in self.assumed.items())
        options = (self.shard_size.value(), self.dtype.currentData(), overrides, self.force.isChecked())
        return Consolidate(self.source.path, self.target.text(), *options)
