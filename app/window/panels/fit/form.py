"""The form that describes the training step to plan."""

from dataclasses import replace

from weighbridge.app.present import cards
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.forms.option_form import OptionForm
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.layouts import row
from weighbridge.engine.api.options import options_of
from weighbridge.engine.api.requests import Fit, Measure, Step
from weighbridge.engine.util.units import format_size

_FULL_FINE_TUNING = "Full fine-tuning"
_METHODS = {"LoRA": {}, "QLoRA (4-bit base)": {"four_bit": True}, _FULL_FINE_TUNING: {}}
_MIXED_PRECISION = {"None": {}, "Autocast": {"autocast": True}, "Autocast, float32 weights": {"float32_weights": True}}
_INITIAL_CARD = "RTX 3090"


class FitForm(OptionForm):
    """The options of `Fit`. The form starts with a typical LoRA run, which differs from the command's defaults."""

    def __init__(self, engine: EngineClient) -> None:
        super().__init__(Fit, engine, spacing=5)
        self.model = self.path_field("path", "The model", "A folder, a config or a Hub id")
        browse = button("…", self.model.browse_for_folder)
        browse.setAccessibleName("Choose the model")
        self.add_row("Model", row((self.model, 1), browse, spacing=6))
        self.add_pair("Length, batch", (self.field("tokens", initial=4096), 2), (self.field("batch"), 1))
        self.method = self.add_combined("Training", _METHODS)
        rank = self.field("lora_rank", initial=16, required=True)
        targets = self.field("lora_targets", placeholder="all linear layers")
        self.add_pair("Rank, targets", (rank, 1), (targets, 3), when=self.is_lora)
        self.add("dtype", "Data type", titles={None: "The model's"})
        self.add_combined("Mixed precision", _MIXED_PRECISION)
        self.add("optimizer")
        self.add("checkpointing", "Gradient checkpointing", initial=True)
        self.add("device", "Plan for", choices={"An NVIDIA GPU": "cuda", "The engine's CPU": "cpu"})
        sharding = self.field("sharding", titles={name: name.upper() for name in self.options["sharding"].choices})
        self.add_pair("GPUs", (self.field("gpus"), 1), (sharding, 2))
        sizes = cards.memory_bytes()
        budgets = {f"{name}, {format_size(size_bytes)}": size_bytes for name, size_bytes in sizes.items()}
        self.add("budget_bytes", choices=budgets, editable=True).setCurrentIndex(list(sizes).index(_INITIAL_CARD))

    def is_lora(self) -> bool:
        return self.method.currentText() != _FULL_FINE_TUNING

    def has_model(self) -> bool:
        return bool(self.model.text().strip())

    def fit_request(self) -> Fit:
        """Return the request for a plan with its curve, or raise a ValueError that can be shown to the user."""
        self._require_model()
        return Fit(**self.values(), curve=True)

    def measure_request(self) -> Measure:
        """Return the request for a real step, or raise a ValueError that can be shown to the user.

        A step that is planned for a GPU runs on the engine's best device, since the engine may have no NVIDIA GPU.
        """
        self._require_model()
        request = Measure(**self.values(only=options_of(Step)))
        return replace(request, device="cpu" if request.device == "cpu" else "auto")

    def _require_model(self) -> None:
        if not self.has_model():
            raise ValueError("Enter a model first.")
