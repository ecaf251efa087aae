"""The form with a sweep's settings."""

from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.forms.fields import DeviceField
from weighbridge.app.window.forms.option_form import OptionForm
from weighbridge.app.window.widgets.labels import ElidedLabel, label
from weighbridge.engine.api.options import InvalidOption
from weighbridge.engine.api.requests import DEFAULT_SHAPES, Sweep
from weighbridge.engine.api.results.checkpoints import Inspection
from weighbridge.engine.sweep.recommend import layer_mismatch_note

_SIZES = ("hidden", "intermediate", "vocabulary")


class SweepForm(OptionForm):
    """The form for a `Sweep` request. It always sends every layer size, so the job need not open a model."""

    def __init__(self, engine: EngineClient) -> None:
        super().__init__(Sweep, engine)
        self._shapes = DEFAULT_SHAPES
        self.source, self.caveat = ElidedLabel("muted"), label(role="muted", wrap=True)
        self.source.setText("Type the shapes, or open a model")
        self.rows.addRow(self.source)
        self.add("kernel", titles={"mlp": "Tiled MLP", "loss": "Fused loss"})
        self.add("tokens")
        self.add("hidden", initial=DEFAULT_SHAPES.hidden, required=True)
        self.add("intermediate", initial=DEFAULT_SHAPES.intermediate, required=True, when=self._is_mlp)
        self.add("vocabulary", initial=DEFAULT_SHAPES.vocabulary, required=True, when=lambda: not self._is_mlp())
        self.add("activation", initial=DEFAULT_SHAPES.activation, when=self._is_mlp)
        self.add("dtype", "Data type", initial=DEFAULT_SHAPES.dtype)
        self.add("trained", "Weights", choices={"Frozen": False, "Trained": True})
        self.add_row("Device", self.register(DeviceField(self.options["device"], engine), "device"))
        self.rows.addRow(self.caveat)
        for name in _SIZES:
            self[name].textEdited.connect(lambda: self.source.setText("Typed shapes"))
        self["kernel"].currentIndexChanged.connect(self._show_caveat)
        self._show_caveat()

    def use_shapes_of(self, model: Inspection) -> None:
        """Fill the form with the model's layer sizes, activation and dtype, or show a note if its sizes are unknown."""
        shapes = model.hyperparameters
        if not (shapes.hidden and (shapes.intermediate or shapes.vocabulary)):
            self.source.setText(f"No shapes found in {model.name}")
            return
        self._shapes = shapes
        self.source.setText(f"Shapes from “{model.name}”")
        for name in _SIZES:
            self[name].setText(str(getattr(shapes, name) or ""))
        self["activation"].select(shapes.activation or DEFAULT_SHAPES.activation)
        self["dtype"].select(shapes.dtype or DEFAULT_SHAPES.dtype)
        self._show_caveat()

    def request(self, budget_bytes: int | None) -> Sweep:
        """Return the request. If a field is invalid, give it the focus and raise `InvalidOption`."""
        try:
            return Sweep(**self.values(), budget_bytes=budget_bytes)
        except InvalidOption as error:
            self[error.name].setFocus()
            raise

    def _is_mlp(self) -> bool:
        return bool(self["kernel"].value() == "mlp")

    def _show_caveat(self) -> None:
        self.caveat.setText(layer_mismatch_note(self["kernel"].value(), self._shapes) or "")
