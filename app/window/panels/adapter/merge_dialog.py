"""Asks how to merge the open adapter into its base, and does it."""

from PySide6.QtWidgets import QWidget

from weighbridge.app.window.engine_client import Engine
from weighbridge.app.window.panels.common.write_dialog import WriteDialog
from weighbridge.app.window.widgets.basic import choice
from weighbridge.app.window.widgets.path_fields import PathEdit
from weighbridge.engine.api.requests import Merge
from weighbridge.engine.api.results.checkpoints import Inspection
from weighbridge.engine.util.units import DTYPES


class MergeDialog(WriteDialog):
    def __init__(self, parent: QWidget, engine: Engine, inspection: Inspection, base: str) -> None:
        purpose = "Writes the base with this adapter merged in, and with the adapter's tokenizer if it has one."
        super().__init__(parent, engine, inspection, "Merge", purpose, "merged")
        self.base = PathEdit("The base model")
        self.base.setText(base)
        self.dtype = choice(("The base's", None), *((name, name) for name in DTYPES))
        self.form.insertRow(1, "Base", self.base.with_buttons(files=None))
        self.form.addRow("Type", self.dtype)
        self.base.textChanged.connect(self.offer_to_run)
        self.dtype.currentIndexChanged.connect(self.offer_to_run)

    def request(self) -> Merge:
        if not self.base.text().strip():
            raise ValueError("Give the base model to merge it into.")
        options = (self.base.text(), self.dtype.currentData(), self.force.isChecked())
        return Merge(self.source.path, self.target.text(), *options)
