"""The settings of a sweep."""

from typing import get_args

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFormLayout, QSizePolicy, QWidget

from weighbridge.app.window.engine_client import Engine
from weighbridge.app.window.widgets.basic import ElidedLabel, QuantityEdit, choice, label, on_enter
from weighbridge.app.window.widgets.device_box import DeviceBox
from weighbridge.engine.api.requests import DEFAULT_SHAPES, Sweep
from weighbridge.engine.api.results.checkpoints import Inspection
from weighbridge.engine.api.results.sweep import Activation
from weighbridge.engine.sweep.recommend import layer_mismatch_note
from weighbridge.engine.util.units import DTYPES, parse_count


class SweepForm(QWidget):
    submitted = Signal()

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._model = DEFAULT_SHAPES
        self.kernel = choice(("Tiled MLP", "mlp"), ("Fused loss", "loss"))
        self.source = ElidedLabel("muted")
        self.source.setText("Type the shapes, or open a model")
        self.caveat = label(role="muted", wrap=True)
        self.tokens = QuantityEdit(parse_count, "4096")
        self.hidden = QuantityEdit(parse_count, str(DEFAULT_SHAPES.hidden))
        self.intermediate = QuantityEdit(parse_count, str(DEFAULT_SHAPES.intermediate))
        self.vocabulary = QuantityEdit(parse_count, str(DEFAULT_SHAPES.vocabulary))
        self.activation = choice(*((name, name) for name in get_args(Activation)))
        self.dtype = choice(*((name, name) for name in DTYPES))
        self.weights = choice(("Frozen", False), ("Trained", True))
        self.device_box = DeviceBox(engine)
        self.device_box.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        widths = {"Hidden": self.hidden, "Intermediate": self.intermediate, "Vocabulary": self.vocabulary}
        self._counts = {"Tokens": self.tokens} | widths
        choices = {"Activation": self.activation, "Type": self.dtype, "Weights": self.weights}

        self._form = form = QFormLayout(self, verticalSpacing=6)
        form.setContentsMargins(0, 0, 0, 0)
        form.addRow(self.source)
        for name, field in (
            ("Kernel", self.kernel),
            *self._counts.items(),
            *choices.items(),
            ("Device", self.device_box),
        ):
            form.addRow(name, field)
        form.addRow(self.caveat)
        on_enter(self, self.submitted.emit)
        for field in widths.values():
            field.textEdited.connect(lambda: self.source.setText("Typed shapes"))
        self.kernel.currentIndexChanged.connect(self._follow_kernel)
        self._follow_kernel()

    def take_shapes(self, inspection: Inspection) -> None:
        model = inspection.hyperparameters
        if not (model.hidden and (model.intermediate or model.vocabulary)):
            self.source.setText(f"No shapes found in {inspection.name}")
            return
        self._model = model
        self.source.setText(f"Shapes from “{inspection.name}”")
        self.hidden.setText(str(model.hidden))
        self.intermediate.setText(str(model.intermediate or ""))
        self.vocabulary.setText(str(model.vocabulary or ""))
        self.activation.setCurrentText(model.activation or "silu")
        self.dtype.setCurrentText(model.dtype or "bfloat16")
        self._follow_kernel()

    def request(self, budget_bytes: int | None) -> Sweep:
        """Raises a ValueError that names the field at fault."""
        counts = {}
        for name, field in self._counts.items():
            try:
                if self._form.isRowVisible(field):
                    counts[name] = field.value()
            except ValueError as error:
                field.setFocus()
                raise ValueError(f"{name}: {error}") from error
        return Sweep(
            tokens=counts["Tokens"],
            kernel=self.kernel.currentData(),
            hidden=counts["Hidden"],
            intermediate=counts.get("Intermediate"),
            vocabulary=counts.get("Vocabulary"),
            activation=self.activation.currentData(),
            dtype=self.dtype.currentData(),
            trained=self.weights.currentData(),
            device=self.device_box.device,
            budget_bytes=budget_bytes,
        )

    def _follow_kernel(self) -> None:
        kernel = self.kernel.currentData()
        for field, owner in ((self.intermediate, "mlp"), (self.activation, "mlp"), (self.vocabulary, "loss")):
            self._form.setRowVisible(field, kernel == owner)
        self.caveat.setText(layer_mismatch_note(kernel, self._model) or "")
