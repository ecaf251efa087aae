"""The settings of a sweep."""

from typing import get_args

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QFormLayout, QSizePolicy, QWidget

from ...engine.recommend import mlp_caveat
from ...engine.requests import DEFAULT_HIDDEN, DEFAULT_INTERMEDIATE, Sweep
from ...engine.results import Activation, Inspection
from ...engine.units import DTYPES, parse_count
from .bridge import Engine
from .device_box import DeviceBox
from .widgets import ElidedLabel, QuantityEdit, label


def _choice(*options: tuple[str, object]) -> QComboBox:
    box = QComboBox()
    for words, value in options:
        box.addItem(words, value)
    return box


class SweepForm(QWidget):
    submitted = Signal()

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self.source = ElidedLabel("muted")
        self.source.setText("Type the shapes, or open a model")
        self.caveat = label(role="muted", wrap=True)
        self.tokens = QuantityEdit(parse_count, "4096")
        self.hidden = QuantityEdit(parse_count, str(DEFAULT_HIDDEN))
        self.intermediate = QuantityEdit(parse_count, str(DEFAULT_INTERMEDIATE))
        self.activation = _choice(*((name, name) for name in get_args(Activation)))
        self.dtype = _choice(*((name, name) for name in DTYPES))
        self.weights = _choice(("Frozen", False), ("Trained", True))
        self.device_box = DeviceBox(engine)
        self.device_box.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self._counts = {"Tokens": self.tokens, "Hidden": self.hidden, "Intermediate": self.intermediate}
        choices = {"Activation": self.activation, "Type": self.dtype, "Weights": self.weights}

        form = QFormLayout(self, verticalSpacing=6)
        form.setContentsMargins(0, 0, 0, 0)
        form.addRow(self.source)
        for name, field in (*self._counts.items(), *choices.items(), ("Device", self.device_box)):
            form.addRow(name, field)
        form.addRow(self.caveat)
        for field in self._counts.values():
            field.returnPressed.connect(self.submitted)
        for field in (self.hidden, self.intermediate):
            field.textEdited.connect(lambda: self.source.setText("Typed shapes"))

    def take_shapes(self, inspection: Inspection) -> None:
        model = inspection.hyperparameters
        if not (model.hidden and model.intermediate):
            self.source.setText(f"No MLP found in {inspection.name}")
            return
        self.source.setText(f"Shapes from “{inspection.name}”")
        self.caveat.setText(mlp_caveat(model) or "")
        self.hidden.setText(str(model.hidden))
        self.intermediate.setText(str(model.intermediate))
        self.activation.setCurrentText(model.activation or "silu")
        self.dtype.setCurrentText(model.dtype or "bfloat16")

    def request(self) -> Sweep:
        """Raises a ValueError that names the field at fault."""
        counts = []
        for name, field in self._counts.items():
            try:
                counts.append(field.value())
            except ValueError as error:
                field.setFocus()
                raise ValueError(f"{name}: {error}") from error
        tokens, hidden, intermediate = counts
        return Sweep(
            tokens=tokens,
            hidden=hidden,
            intermediate=intermediate,
            activation=self.activation.currentData(),
            dtype=self.dtype.currentData(),
            trained=self.weights.currentData(),
            device=self.device_box.device,
        )
