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
    """The Fit form's state outside its widgets: the training config that filled it, and settings with no widget.

    The `with_…` methods take the widgets' values, and return the values that the widgets should now show.
    """

    def __init__(self, with_widgets: Container[str]) -> None:
        self.config: TrainingConfig | None = None
        self.without_widgets: Settings = {}
        self._with_widgets = with_widgets
        self._model_file: str | None = None
        self._config_read_for: str | None = None

    def request(self, shown: Settings) -> Fit:
        """Return the `Fit` request for the widgets' values and the settings that have no widget.

        The request also asks for the curve of memory against sequence length.
        """
        file = self.config.file if self.config else None
        return Fit(**self.without_widgets | shown, curve=True, training_config=file)

    def needs_reading(self, model: str) -> bool:
        """Return whether the text in the Model field names a training config that must be read, rather than a model."""
        return is_training_config(model) and model != self._model_file

    def needs_rereading(self, model: str) -> bool:
        """Return whether the training config must be read again, because it was last read for another model or none.

        Some defaults of the training tool, such as Axolotl, depend on the model.
        """
        return self.config is not None and model != self._config_read_for

    def is_padded(self, batch: int) -> bool | None:
        """Return whether the training config's tool, such as TRL, would pad a batch of this size.

        Return None if there is no config, or if the batch size does not decide whether that tool pads.
        """
        return self.config.overridden({"batch": batch})["padded"] if self.config and self.config.pads_batches else None

    def with_config(self, shown: Settings, config: TrainingConfig) -> Settings:
        """Apply a training config's settings, and return the widgets' new values.

        A setting that the config omits goes back to its default, as on the command line. The exceptions are the user's
        own model, data and machine, which `_KEPT_UNLESS_SET` lists.
        """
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
        """Apply a training config that was read again for another `model`, and return the widgets' new values.

        Only the settings that differ from the previous reading are applied, so that the user's other edits stay.
        """
        before = _defaults() | (self.config.settings if self.config else {})
        changes = {name: value for name, value in (_defaults() | config.settings).items() if value != before.get(name)}
        self.config, self._config_read_for = config, model
        return self._split(_defaults() | self.without_widgets | shown | _from_json(changes))

    def with_run(self, settings: Settings) -> Settings:
        """Replace every setting with a recorded run's, its machine included, and return the widgets' new values."""
        self.config, self._model_file = None, settings.get("path")
        return self._split(_defaults() | _from_json(settings))

    def saved_config(self) -> dict[str, Any] | None:
        """Return the training config's path and its settings as they were read, for `restore_config`."""
        return {"file": self.config.file, "settings": self.config.settings} if self.config else None

    def restore_config(self, saved: object) -> None:
        """Bring back the training config. It is read again before the next plan, and only its new edits are applied."""
        match saved:
            case {"file": str(file), "settings": dict(settings)}:
                self.config, self._config_read_for = TrainingConfig(file, "Trainer", settings, (), ()), None

    def forget_config(self) -> None:
        """Forget the training config and the settings that have no widget, so that plans use only the widgets."""
        self.config, self.without_widgets = None, {}

    def with_changes(self, shown: Settings, changes: Mapping[str, Any]) -> Settings:
        """Apply a suggestion's changes to the settings, and return the widgets' new values.

        Unless the changes set gradient accumulation, it is scaled against the batch size, so that an optimizer update
        sees about as many sequences as before.
        """
        before = _defaults() | self.without_widgets | shown
        if before["autocast"] is None:  # A suggestion that drops float32 weights was planned with autocast still on.
            before["autocast"] = before["float32_weights"]
        after = before | _from_json(changes)
        if "accumulation" not in changes:
            after["accumulation"] = max(before["accumulation"] * before["batch"] // after["batch"], 1)
        return self._split(after)

    def _split(self, settings: Settings) -> Settings:
        """Store the settings that have no widget in `without_widgets`, and return the settings that have one.

        First, `autocast`, `device` and `card` are normalised, so that equivalent settings have the same values.
        """
        if settings["autocast"] == settings["float32_weights"]:
            settings["autocast"] = None
        if settings["device"] == "cpu":
            settings["card"] = None
        else:
            settings["device"] = "auto" if settings["card"] else "cuda"
        self.without_widgets = {name: value for name, value in settings.items() if name not in self._with_widgets}
        return {name: value for name, value in settings.items() if name in self._with_widgets}


def is_whole_run(settings: Settings) -> bool:
    """Return whether settings describe a whole run, rather than just its model or its device."""
    return "tokens" in settings


def quick_fit(settings: Settings) -> Fit:
    """Return the request that predicts the memory of a run with these settings, without any search."""
    return Fit(**_from_json({**settings, "quick": True}))


def _defaults() -> Settings:
    return {name: option.default for name, option in options_of(Fit).items()}


def _from_json(settings: Mapping[str, Any]) -> Settings:
    """Turn the lists that came from the engine back into the tuples that a request holds."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}
