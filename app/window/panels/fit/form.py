"""The form that describes the training run to plan."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox

from weighbridge.app.present import fit_inputs
from weighbridge.app.state.fit_settings import FitSettings, Settings, is_whole_run
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.forms.option_form import OptionForm
from weighbridge.app.window.forms.saved_fields import restore
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.containers import Tabs
from weighbridge.app.window.widgets.file_dialogs import choose_file
from weighbridge.app.window.widgets.labels import ElidedLabel, tooltip
from weighbridge.app.window.widgets.layouts import row
from weighbridge.engine.api import cards
from weighbridge.engine.api.optimizers import OPTIMIZERS
from weighbridge.engine.api.options import options_of
from weighbridge.engine.api.requests import Fit, Measure, Step
from weighbridge.engine.api.results.training_config import TrainingConfig
from weighbridge.engine.util.units import format_size

_FULL_FINE_TUNING, _QLORA, _CPU = "Full fine-tuning", "QLoRA (4-bit base)", "The engine's CPU"
_METHODS = {"LoRA": {}, _QLORA: {"four_bit": True}, _FULL_FINE_TUNING: {}}
_MIXED_PRECISION = {
    "None": {},
    "Autocast": {"autocast": True},
    "Autocast, float32 weights": {"float32_weights": True},
    "No autocast, float32 weights": {"float32_weights": True, "autocast": False},
}
_TRAINERS = {"plain": "A plain loop", "transformers": "Trainer", "sft": "TRL's SFTTrainer", "dpo": "TRL's DPOTrainer"}
_PLATFORMS = dict[str | None, str]([(None, "The card's usual one"), *cards.PLATFORM_TITLES.items()])
_OTHER_DEVICES = {"Another NVIDIA GPU": {"device": "cuda"}, _CPU: {"device": "cpu"}}
_TILED_HELP = (
    "Whether you will call patch(model). Both runs are planned, and this chooses the one that the verdict is on."
)
_INITIAL_CARD = "RTX 3090"
_DATASET_FILTER = "Datasets (*.jsonl *.ndjson *.json *.csv *.tsv *.txt *.parquet);;All files (*)"


class FitForm(OptionForm):
    """The options of `Fit`, with the rarer ones on a second tab.

    The form starts with a typical LoRA run, which differs from the command's defaults.
    """

    def __init__(self, engine: EngineClient) -> None:
        super().__init__(Fit, engine, spacing=4)
        self.settings, self.pages = FitSettings(with_widgets=self), Tabs("Settings of the run")
        self.column.addWidget(self.pages, 1)
        self.add_page(self.pages, "Training run")
        self._add_model_and_data()
        self._add_training()
        self._add_card()
        common_names = set(self._fields)
        self.add_page(self.pages, "More")
        self._add_rarer_settings()
        self._rarer_names = self._fields.keys() - common_names
        self.changed.connect(self._count_rarer_settings)
        self["batch"].textEdited.connect(self._pad_as_the_config_would)
        offload, checkpointing = self["offload"], self["checkpointing"]  # The first needs the second.
        offload.clicked.connect(lambda is_on: checkpointing.setChecked(is_on or checkpointing.isChecked()))
        checkpointing.clicked.connect(lambda is_on: offload.setChecked(is_on and offload.isChecked()))

    def _add_model_and_data(self) -> None:
        self.model = self.path_field("path", "The model", "Folder, Hub id or config")
        browse = button("…", self.model.browse_for_folder, "narrow")
        browse.setAccessibleName("Choose the model")
        self.add_row("Model", row((self.model, 1), browse, spacing=6))
        self._config_name, self.forget_button = ElidedLabel(), button("Forget", self._forget_config, "small")
        self.forget_button.setToolTip(
            "Forget the training config but keep the form's values. Advice then comes as Python code."
        )
        config_row = row((self._config_name, 1), self.forget_button, spacing=6)
        self.add_row("Config", config_row, when=lambda: self.settings.config)
        data = self.path_field("data", "The dataset", "Optional")
        browse = button(
            "…", lambda: choose_file(self, self._engine, "The dataset", data.pick, _DATASET_FILTER), "narrow"
        )
        browse.setAccessibleName("Choose the dataset")
        self.add_row("Dataset", row((data, 1), browse, spacing=6))
        self.add_pair("Length, batch", (self.field("tokens", initial=4096), 2), (self.field("batch"), 1))

    def _add_training(self) -> None:
        self.add("trainer", titles=_TRAINERS)
        self.method = self.add_combined("Training", _METHODS)
        rank = self.field("lora_rank", initial=16, required=True)
        targets = self.field("lora_targets", placeholder="all linear layers")
        self.add_pair("Rank, targets", (rank, 1), (targets, 3), when=self.is_lora)
        self.add_combined("Mixed precision", _MIXED_PRECISION)
        self.add("optimizer", titles={name: spec.title for name, spec in OPTIMIZERS.items()})
        self.tiled = QCheckBox("Tiled kernels")
        self.tiled.setToolTip(tooltip(_TILED_HELP, wrap=True))
        self.rows.addRow(row(self.field("checkpointing", "Gradient checkpointing", initial=True), self.tiled))

    def _add_card(self) -> None:
        titles = {
            name: f"{name}, {format_size(cards.card_named(name, None).usable_bytes or 0)}" for name in cards.names()
        }
        self.card = self.add_combined("Card", {titles[name]: {"card": name} for name in titles} | _OTHER_DEVICES)
        for group, names in cards.names_by_group().items():
            self.card.insert_heading(group[0].upper() + group[1:], before=titles[names[0]])
        self.card.insert_heading("Other", before=next(iter(_OTHER_DEVICES)))
        self.card.setMaxVisibleItems(16)
        self.card.view().setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAsNeeded)
        self.card.setCurrentText(titles[_INITIAL_CARD])
        budget = self.add("budget_bytes", "Memory")

        def show_hint() -> None:
            budget.setPlaceholderText("All of the card's" if "card" in self.card.values() else "Such as 24 GiB")

        self.card.on_change(show_hint)
        show_hint()

    def _add_rarer_settings(self) -> None:
        self.add("accumulation")
        self.add("eval_batch", placeholder="No evaluation")
        self.add("dtype", "Data type", titles={None: "The model's"})
        self.add("attention")
        self.add("lora_dropout", when=self.is_lora)
        self.add("double_quant", "Double quantisation", when=lambda: self.method.currentText() == _QLORA)
        self.add("offload", "Offload layer inputs")
        self.add("padded", "Padded batches")
        self.add("keep_outputs", "The loop keeps outputs")
        sharding = self.field("sharding", titles={name: name.upper() for name in self.options["sharding"].choices})
        self.add_pair("GPUs", (self.field("gpus"), 1), (sharding, 2), when=self._is_for_a_gpu)
        self.add(
            "fsdp_version",
            "FSDP version",
            placeholder="1 or 2",
            when=lambda: self._is_for_a_gpu() and self["sharding"].value() == "fsdp",
        )
        self.add("platform", "System", titles=_PLATFORMS, when=self._is_for_a_gpu)
        self.add("expandable_segments", when=self._is_for_a_gpu)

    def _count_rarer_settings(self) -> None:
        """Say in the second tab's title how many of its settings are in use, since they are out of sight."""
        values = self.valid_values()
        count = sum(values[name] != self.options[name].default for name in self._rarer_names & values.keys())
        self.pages.setTabText(1, f"More ({count} set)" if count else "More")

    def is_lora(self) -> bool:
        return self.method.currentText() != _FULL_FINE_TUNING

    def _is_for_a_gpu(self) -> bool:
        return self.card.currentText() != _CPU

    def has_model(self) -> bool:
        return bool(self.model.text().strip())

    def apply_config(self, config: TrainingConfig, reread_for: str | None = None) -> None:
        """Fill the form from a training config, or update it from one that was read again for another model."""
        if reread_for:
            self._show(self.settings.with_reread_config(self.valid_values(), config, reread_for))
        else:
            self._show(self.settings.with_config(self.valid_values(), config))

    def apply_run(self, settings: Settings) -> None:
        """Fill the form with a recorded run's settings. Given just a model or a device, keep the rest of the form."""
        if is_whole_run(settings):
            self.tiled.setChecked(settings.get("tiled", False))
            self._show(self.settings.with_run({name: settings[name] for name in settings.keys() - {"tiled"}}))
        else:
            self.show_values(settings)

    def saved_state(self) -> dict[str, Any]:
        return {"form": self.saved_texts(), "tiled": self.tiled.isChecked(), "config": self.settings.saved_config()}

    def restore_state(self, saved: dict[str, Any]) -> None:
        self.settings.restore_config(saved.get("config"))
        self._show_config_name()
        restore(self.tiled, saved.get("tiled"))
        self.restore_texts(saved.get("form"))

    def _pad_as_the_config_would(self) -> None:
        batch = self.valid_values().get("batch")
        if batch and (is_padded := self.settings.is_padded(batch)) is not None:
            self["padded"].setChecked(is_padded)

    def apply_changes(self, changes: Mapping[str, Any]) -> None:
        """Change some options, as a suggestion says."""
        self._show(self.settings.with_changes(self.valid_values(), changes))

    def _forget_config(self) -> None:
        self.settings.forget_config()
        self.changed.emit()

    def _show(self, values: Settings) -> None:
        # Full fine-tuning hides the rank, whose field keeps its text for a return to LoRA.
        is_full = not (values["lora_rank"] or values["four_bit"])
        self.show_values({name: value for name, value in values.items() if not (is_full and name == "lora_rank")})
        if is_full:
            self.method.setCurrentText(_FULL_FINE_TUNING)
        self._show_config_name()
        self.changed.emit()

    def _show_config_name(self) -> None:
        self._config_name.setText(fit_inputs.file_name(self.settings.config.file) if self.settings.config else "")

    def fit_request(self) -> Fit:
        """Return the request for a plan with its curve, or raise a ValueError that can be shown to the user."""
        self._require_model()
        return self.settings.request(self.values())

    def measure_request(self) -> Measure:
        """Return the request for a real step, or raise a ValueError that can be shown to the user.

        A step that is planned for a GPU runs on whichever GPU the engine has, or on its CPU if it has none.
        """
        self._require_model()
        names = options_of(Step)
        hidden = {name: value for name, value in self.settings.without_widgets.items() if name in names}
        request = Measure(**hidden | self.values(only=names))
        return replace(request, device="cpu" if request.device == "cpu" else "auto")

    def _require_model(self) -> None:
        if not self.has_model():
            raise ValueError("Enter a model first.")
