"""Collects what a tool's module reads from a config: the settings, where each came from, and what is left out."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.options import options_of
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.api.results.training_config import (
    TakenSetting,
    Tool,
    TrainingConfig,
    UnmodelledSetting,
    has_several_sequences,
)
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.util.units import abbreviated_list

from . import effects
from .config_file import ConfigFile, names, shown, text
from .effects import Effect

_T = TypeVar("_T")
_DATASET_SUFFIXES = (".jsonl", ".json", ".csv", ".parquet", ".txt")


class Reading:
    """One pass over a config. `model_config` is empty if the model is not known; `needs_model` says if that matters."""

    def __init__(self, file: ConfigFile, tool: Tool, model_config: dict[str, Any]) -> None:
        self.file, self.tool = file, tool
        self.settings: dict[str, Any] = {}
        self.needs_model = False
        self._model_config = model_config
        self._taken: dict[str, TakenSetting] = {}
        self._unmodelled: dict[str, UnmodelledSetting] = {}
        self._notes: list[Finding] = []
        self._pads_batches = self._is_packed = False

    def take(self, key: str, parser: Callable[[Any], _T], default: _T) -> _T:
        """Return a key's value or the tool's default, and list it among the settings that the plan follows."""
        value = self.file.parse(key, parser)
        self.record(key, default if value is None else value, is_default=value is None)
        return default if value is None else value

    def take_as(self, option: str, key: str, parser: Callable[[Any], Any], default: Any) -> None:
        """Read `key` as `take` does, check it against the limits of the `Fit` option `option`, and set that option."""

        def parse(written: Any) -> Any:
            options_of(Fit)[option].validate(value := parser(written))
            return value

        self.settings[option] = self.take(key, parse, default)

    def record(self, key: str, value: Any, *, is_default: bool = False) -> None:
        self._taken[key] = TakenSetting(key, shown(value), is_default)

    def leave_out(self, key: str, effect: Effect, value: Any = None) -> None:
        """List a setting that affects memory and is not modelled. By default its value is the file's."""
        self._taken.pop(key, None)
        value = self.file.get(key) if value is None else value
        self._unmodelled[key] = UnmodelledSetting(key, shown(value), effect.words, effect.direction)

    def leave_out_those_on(self, table: Mapping[str, Effect]) -> None:
        for key, effect in table.items():
            if self.file.is_on(key):
                self.leave_out(key, effect)

    def note(self, message: str, remedy: str) -> None:
        self._notes.append(Finding("note", Code.NOT_MODELLED, self.file.path.name, message, remedy))

    def model_config(self) -> dict[str, Any]:
        self.needs_model = True
        return self._model_config

    def take_model(self, key: str) -> None:
        if written := self.file.parse(key, text):
            self.record(key, written)
            self.settings["path"] = str(self.file.find(written) or written)

    def take_dataset(self, key: str, written: Any) -> None:
        """Use the dataset `written` for the plan's sequence lengths, if it is one local file in a known format.

        With packing the dataset is ignored, since every row then has the full length, however long the examples are.
        """
        if isinstance(written, list) and len(written) == 1:
            written = written[0]
        found = self.file.find(written) if isinstance(written, str) and not self._is_packed else None
        if found and found.is_file() and found.suffix.lower() in _DATASET_SUFFIXES:
            self.record(key, written)
            self.settings["data"] = str(found)
            self._list_unmodelled_batching()

    def _list_unmodelled_batching(self) -> None:
        """List the settings that can give a worse batch than shuffling the dataset and padding to the longest."""
        file = self.file
        is_grouped = file.is_on("group_by_length") or file.get("train_sampling_strategy") == "group_by_length"
        if is_grouped and self.settings["batch"] > 1:
            self.leave_out(file.spelling("train_sampling_strategy", "group_by_length"), effects.GROUPED_BATCHES)
        if file.is_on("pad_to_multiple_of") and file.get("pad_to_multiple_of") != "auto":
            self.leave_out("pad_to_multiple_of", effects.LONGER_PADDING)

    def take_lora_targets(self, key: str, every_linear_layer: str) -> None:
        """Take the modules to adapt. `every_linear_layer` is the tool's word for all of them."""
        targets: tuple[str, ...] = self.take(key, names, (every_linear_layer,))
        if not all(re.fullmatch(r"[\w.-]+", target) for target in targets):
            self.leave_out(key, effects.TARGET_PATTERN)
            targets = ()
        self.settings["lora_targets"] = () if every_linear_layer in targets else targets

    def set_precision(self, weights: str, autocast: str | None) -> None:
        """Set the dtypes from that of the loaded weights, which may be `auto`, and that of autocast, if it is on."""
        stored = hyperparameters.from_config(self.model_config()).dtype if weights == "auto" else weights
        self.settings |= {"float32_weights": bool(autocast) and stored == "float32", "autocast": bool(autocast)}
        if autocast or stored:
            self.settings["dtype"] = autocast or stored

    def set_padding(self, *, is_packed: bool = False, always_masks: bool = False) -> None:
        """Decide whether attention gets a mask. Call this once the trainer, the batch and the attention are known.

        Unpacked batches are padded to their longest sequence. A mask that separates packed examples costs as much as
        one for padding, but FlashAttention takes the examples' boundaries instead.
        """
        self._is_packed, self._pads_batches = is_packed, not (is_packed or always_masks)
        if self._pads_batches:
            self.settings["padded"] = has_several_sequences(self.settings)
        else:
            self.settings["padded"] = always_masks and not (is_packed and self.settings["attention"] == "flash")

    def result(self) -> TrainingConfig:
        return TrainingConfig(
            file=str(self.file.path),
            tool=self.tool,
            settings=self.settings,
            taken=tuple(self._taken.values()),
            unmodelled=tuple(self._unmodelled.values()),
            findings=(*self._warnings(), *self._notes),
            pads_batches=self._pads_batches,
            is_packed=self._is_packed,
        )

    def _warnings(self) -> list[Finding]:
        if not (keys := [each.key for each in self._unmodelled.values() if each.direction != "less"]):
            return []
        message = f"The real run may need more memory than planned. The plan leaves out {abbreviated_list(keys, 6)}."
        remedy = "Leave a wider margin, or try a few steps of the real run first."
        return [Finding("warning", Code.NOT_MODELLED, self.file.path.name, message, remedy)]
