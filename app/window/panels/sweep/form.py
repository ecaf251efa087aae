"""The form with a sweep's settings."""

from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QCheckBox

from weighbridge.app.present import sweep_text
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.forms.fields import DeviceField
from weighbridge.app.window.forms.option_form import OptionForm
from weighbridge.app.window.forms.saved_fields import restore
from weighbridge.app.window.widgets.labels import ElidedLabel, label, tooltip
from weighbridge.engine.api.options import InvalidOption
from weighbridge.engine.api.requests import DEFAULT_SHAPES, Sweep
from weighbridge.engine.api.results.checkpoints import Inspection
from weighbridge.engine.api.results.sweep import Kernel
from weighbridge.engine.sweep.recommend import layer_mismatch_note
from weighbridge.engine.util.hub_cache import repo_id

_SIZES = ("hidden", "intermediate", "vocabulary")
_KERNELS = {"mlp": "Tiled MLP", "loss": "Fused loss", "layer": "Whole layers"}
_OWN_LAYERS_HELP = "Build the layers from the open model's config. Otherwise they are a Llama's, of the sizes below."


class SweepForm(OptionForm):
    """The form for a `Sweep` request. It sends the sizes, and names the model only to sweep its own layers."""

    def __init__(self, engine: EngineClient) -> None:
        super().__init__(Sweep, engine)
        self._shapes = DEFAULT_SHAPES
        self._model: Inspection | None = None
        self._shapes_source = "Type the shapes, or open a model"
        self.own_layers = QCheckBox("The model's own")
        self.own_layers.setChecked(True)
        self.own_layers.setToolTip(tooltip(_OWN_LAYERS_HELP, wrap=True))
        self.source, self.caveat = ElidedLabel("muted"), label(role="muted", wrap=True)
        self.rows.addRow(self.source)
        self.add("kernel", titles=_KERNELS)
        self.add_row("Layers", self.own_layers, when=lambda: self._is("layer") and self._model)
        self.add("tokens")
        self.add("hidden", initial=DEFAULT_SHAPES.hidden, required=True, when=lambda: not self._uses_own_layers())
        self.add("intermediate", initial=DEFAULT_SHAPES.intermediate, required=True, when=self._needs_mlp_shapes)
        self.add("vocabulary", initial=DEFAULT_SHAPES.vocabulary, required=True, when=lambda: self._is("loss"))
        self.add("activation", initial=DEFAULT_SHAPES.activation, when=self._needs_mlp_shapes)
        self.add("dtype", "Data type", initial=DEFAULT_SHAPES.dtype)
        self.add("trained", "Weights", choices={"Frozen": False, "Trained": True})
        self.add("offload", "Offload inputs", when=lambda: self._is("layer"))
        self.add_row("Device", self.register(DeviceField(self.options["device"], engine), "device"))
        self.rows.addRow(self.caveat)
        for name in _SIZES:
            self[name].textEdited.connect(lambda: self._set_source("Typed shapes"))
        self.own_layers.toggled.connect(lambda: self.changed.emit())
        self.changed.connect(self._show_captions)
        self._show_captions()

    def offer_layers_of(self, model: Inspection) -> None:
        """Offer to sweep the model's own layers if its sizes are known, and leave the fields as they are."""
        shapes = model.hyperparameters
        if shapes.hidden and (shapes.intermediate or shapes.vocabulary):
            self._shapes, self._model = shapes, model
        else:
            self._model = None
        self.changed.emit()

    def use_shapes_of(self, model: Inspection) -> None:
        """Fill the form with the model's layer sizes, activation and dtype, or show a note if its sizes are unknown."""
        self.offer_layers_of(model)
        if not self._model:
            self._set_source(f"No shapes found in {model.name}")
            return
        shapes = model.hyperparameters
        for name in _SIZES:
            self[name].setText(str(getattr(shapes, name) or ""))
        self["activation"].select(shapes.activation or DEFAULT_SHAPES.activation)
        self["dtype"].select(shapes.dtype or DEFAULT_SHAPES.dtype)
        self._set_source(f"Shapes from “{model.name}”")

    def saved_state(self) -> dict[str, Any]:
        return {"form": self.saved_texts(), "own_layers": self.own_layers.isChecked()}

    def restore_state(self, saved: dict[str, Any]) -> None:
        fresh = self.saved_texts()
        restore(self.own_layers, saved.get("own_layers"))
        self.restore_texts(saved.get("form"))
        if self.saved_texts() != fresh:
            self._set_source("Shapes from last time")

    def request(self, budget_bytes: int | None) -> Sweep:
        """Return the request. If a field is invalid, give it the focus and raise `InvalidOption`."""
        path = None
        if self._uses_own_layers() and (model := self._model):
            path = model.name if repo_id(Path(model.path)) else model.path
        try:
            return Sweep(**self.values(), path=path, budget_bytes=budget_bytes)
        except InvalidOption as error:
            self[error.name].setFocus()
            raise

    def _is(self, kernel: Kernel) -> bool:
        return bool(self["kernel"].value() == kernel)

    def _uses_own_layers(self) -> bool:
        return self._is("layer") and self._model is not None and self.own_layers.isChecked()

    def _needs_mlp_shapes(self) -> bool:
        return not (self._is("loss") or self._uses_own_layers())

    def _set_source(self, text: str) -> None:
        self._shapes_source = text
        self.changed.emit()

    def _show_captions(self) -> None:
        model = self._model if self._uses_own_layers() else None
        self.source.setText(f"Layers from “{model.name}”" if model else self._shapes_source)
        method = ""
        if self._is("layer"):
            method = sweep_text.layer_method(own_layers=self._uses_own_layers(), trained=self["trained"].value())
        self.caveat.setText(f"{method} {layer_mismatch_note(self['kernel'].value(), self._shapes) or ''}".strip())
