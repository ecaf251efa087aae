"""The settings of the Fit form, as a training config or a suggestion changes them."""

from collections.abc import Container, Mapping
from typing import Any

from weighbridge.engine.api.options import options_of
from weighbridge.engine.api.paths import is_training_config
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.api.results.training_config import TrainingConfig

Settings = dict[str, Any]
"""Values for fields of `Fit`, by name."""

_KEPT_UNLESS_SET = frozenset(
    ("path", "tokens", "data", "device", "card", "budget_bytes", "platform", "gpus", "expandable_segments")
)
"""The user's model, data and machine. A training config that does not mention them says nothing about them."""


class FitSettings:
    """What the form's widgets cannot hold: the training config that filled them, and settings that have no widget.

    The `with_…` methods take the widgets' values, and return the values that the widgets should now show.
    """

    def __init__(self, with_widgets: Container[str]) -> None:
        self.config: TrainingConfig | None = None
        self.without_widgets: Settings = {}
        self._with_widgets = with_widgets
        self._model_file: str | None = None
        self._config_read_for: str | None = None

    def request(self, shown: Settings) -> Fit:
        """Return the request for a plan with its curve."""
        file = self.config.file if self.config else None
        return Fit(**self.without_widgets | shown, curve=True, training_config=file)

    def needs_reading(self, model: str) -> bool:
        """Return whether the text of the model's field names a training config, rather than a model."""
        return is_training_config(model) and model != self._model_file

    def needs_rereading(self, model: str) -> bool:
        """Return whether the config was read for another model, or for none. Some of a tool's defaults depend on it."""
        return self.config is not None and model != self._config_read_for

    def is_padded(self, batch: int) -> bool | None:
        """Return whether the config's tool would pad a batch of this size, or None if that is not for it to decide."""
        return self.config.overridden({"batch": batch})["padded"] if self.config and self.config.pads_batches else None

    def with_config(self, shown: Settings, config: TrainingConfig) -> Settings:
        """Take the run from a config. Whatever it leaves out goes back to the default, as on the command line."""
        if config.is_model:
            self._model_file = config.settings["path"]
            return self.with_changes(shown, config.settings)
        replaced = self.config.settings.keys() - {"tokens"} if self.config else set()
        kept = {name: value for name, value in shown.items() if name in _KEPT_UNLESS_SET and name not in replaced}
        if self.needs_reading(kept.get("path", "")):
            del kept["path"]
        self.config, self.without_widgets = config, {}
        self._config_read_for = config.settings.get("path")
        self._model_file = self._config_read_for or self._model_file
        return self._split(_defaults() | kept | _from_json(config.settings))

    def with_reread_config(self, shown: Settings, config: TrainingConfig, model: str) -> Settings:
        """Take only what reading the config for this model has changed, so that the user's own edits stay."""
        before = _defaults() | (self.config.settings if self.config else {})
        changes = {name: value for name, value in (_defaults() | config.settings).items() if value != before.get(name)}
        self.config, self._config_read_for = config, model
        return self._split(_defaults() | self.without_widgets | shown | _from_json(changes))

    def forget_config(self) -> None:
        """Go back to planning what the widgets show, and nothing else."""
        self.config, self.without_widgets = None, {}

    def with_changes(self, shown: Settings, changes: Mapping[str, Any]) -> Settings:
        """Apply a suggestion. A smaller batch is accumulated, so that each update sees as many sequences as before."""
        before = _defaults() | self.without_widgets | shown
        if before["autocast"] is None:  # A suggestion that drops float32 weights was planned with autocast still on.
            before["autocast"] = before["float32_weights"]
        after = before | _from_json(changes)
        if "accumulation" not in changes:
            after["accumulation"] = max(before["accumulation"] * before["batch"] // after["batch"], 1)
        return self._split(after)

    def _split(self, settings: Settings) -> Settings:
        """Keep the settings that have no widget, and return the others, each in its simplest spelling."""
        if settings["autocast"] == settings["float32_weights"]:
            settings["autocast"] = None
        if settings["device"] == "cpu":
            settings["card"] = None
        else:
            settings["device"] = "auto" if settings["card"] else "cuda"
        self.without_widgets = {name: value for name, value in settings.items() if name not in self._with_widgets}
        return {name: value for name, value in settings.items() if name in self._with_widgets}


def _defaults() -> Settings:
    return {name: option.default for name, option in options_of(Fit).items()}


def _from_json(settings: Mapping[str, Any]) -> Settings:
    """Turn the lists that came from the engine back into the tuples that a request holds."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}
