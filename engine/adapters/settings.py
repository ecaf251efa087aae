"""Interprets a LoRA config as PEFT does: which modules it selects, and with what rank and scale."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import regex

from weighbridge.engine.api.errors import BadJson
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG

Validator = Callable[[Any], bool]

TASK_HEADS = frozenset({"classifier", "pre_classifier", "classification_head", "score", "logits_proj", "qa_outputs"})
"""The names of task heads. PEFT puts several of them in `modules_to_save`, although a model has only some."""
_CLASSIFIERS = ("classifier", "score", "pre_classifier")
_SAVED_FOR_TASK = {"SEQ_CLS": _CLASSIFIERS, "TOKEN_CLS": _CLASSIFIERS, "QUESTION_ANS": ("qa_outputs",)}
"""What PEFT adds to `modules_to_save` when it loads an adapter of each `task_type`."""
NON_NULL_FIELDS = ("rank_pattern", "alpha_pattern", "bias", "lora_dropout")
"""The config fields that may be left out, but that PEFT cannot load as null."""
_REGEX_TIMEOUT_SECONDS = 1
_BASE_ALTERING_INITS = ("pissa", "olora", "loftq", "corda", "astra", "lora_ga")
_VARIANT_FIELDS = ("use_qalora", "use_bdlora", "arrow_config", "kasa_config", "velora_config", "monteclora_config")
"""The config fields that switch on a variant of LoRA with other tensors or other arithmetic."""


class FieldType(NamedTuple):
    """The type of a config field. `accepts` tests a value, and `description` names the valid values in messages."""

    description: str
    accepts: Validator


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 < value < 2**31


def _is_index(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**31


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e30


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_regex(value: Any) -> bool:
    try:
        # Compiling a huge repeat count takes as much memory, and no module path is long enough to need one.
        return _is_text(value) and not regex.search(r"\{\d*,?\d{4}", value) and bool(regex.compile(value))
    except (regex.error, RecursionError):
        return False


def _is_flag(value: Any) -> bool:
    return value in (True, False)


def _is_initialisation(value: Any) -> bool:
    methods = (*_BASE_ALTERING_INITS, "gaussian", "eva", "orthogonal", "mica", "nora")
    return _is_flag(value) or str(value).lower().startswith(methods)


def _list_of(accepts: Validator) -> Validator:
    return lambda value: isinstance(value, list) and all(map(accepts, value))


def _regex_map_of(accepts: Validator) -> Validator:
    return lambda value: isinstance(value, dict) and all(map(_is_regex, value)) and all(map(accepts, value.values()))


def _either(*validators: Validator) -> Validator:
    return lambda value: any(accepts(value) for accepts in validators)


def _one_of(*names: str) -> FieldType:
    return FieldType(f"one of {', '.join(names)}", lambda value: value in names)


_NAME = FieldType("a name", _is_text)
_NAMES = FieldType("a list of names", _list_of(_is_text))
_NAMES_OR_REGEX = FieldType("a list of names, or a valid regex", _either(_list_of(_is_text), _is_regex))
FIELD_TYPES = {
    "peft_type": _NAME,
    "r": FieldType("a positive whole number", _is_count),
    "lora_alpha": FieldType("a number other than zero", lambda value: _is_number(value) and value != 0),
    "lora_dropout": FieldType("a number from 0 to 1", lambda value: _is_number(value) and 0 <= value <= 1),
    "task_type": _one_of("CAUSAL_LM", "SEQ_CLS", "SEQ_2_SEQ_LM", "TOKEN_CLS", "QUESTION_ANS", "FEATURE_EXTRACTION"),
    "bias": _one_of("none", "all", "lora_only"),
    "init_lora_weights": FieldType("true, false or the name of an initialisation method", _is_initialisation),
    **dict.fromkeys(("use_dora", "use_rslora", "lora_bias", "fan_in_fan_out"), FieldType("true or false", _is_flag)),
    "target_modules": _NAMES_OR_REGEX,
    "exclude_modules": _NAMES_OR_REGEX,
    "target_parameters": _NAMES,
    "modules_to_save": _NAMES,
    "layers_to_transform": FieldType("a layer index, or a list of them", _either(_is_index, _list_of(_is_index))),
    "layers_pattern": FieldType("a name, or a list of names", _either(_is_regex, _list_of(_is_regex))),
    "layer_replication": FieldType(
        "a list of [start, end] ranges", _list_of(lambda pair: _list_of(_is_index)(pair) and len(pair) == 2)
    ),
    "rank_pattern": FieldType("a map from regex to rank", _regex_map_of(_is_count)),
    "alpha_pattern": FieldType("a map from regex to alpha", _regex_map_of(_is_number)),
    "trainable_token_indices": FieldType(
        "a list of token ids", _either(_list_of(_is_index), _regex_map_of(_list_of(_is_index)))
    ),
    "base_model_name_or_path": _NAME,
}


def path_suffixes(path: str) -> Iterator[str]:
    """Yield the dotted suffixes of a module path, longest first: `a.b.c`, `b.c`, `c`."""
    while path:
        yield path
        path = path.partition(".")[2]


def in_task_head(path: str) -> bool:
    """Return whether the path is, or lies inside, a task head such as a classifier."""
    return not TASK_HEADS.isdisjoint(path.split("."))


def null_fields(config: Mapping[str, Any]) -> list[str]:
    """List the fields that are null in the config although PEFT needs a value."""
    return [key for key in NON_NULL_FIELDS if key in config and config[key] is None]


def _fullmatch(pattern: str, path: str) -> Any:
    try:
        return regex.fullmatch(pattern, path, timeout=_REGEX_TIMEOUT_SECONDS)
    except (TimeoutError, regex.error) as error:
        message = f"{ADAPTER_CONFIG} has a regex that is invalid, or so slow that PEFT would hang: {pattern[:200]}"
        remedy = "Simplify the regex, or replace it with a list of module names."
        raise BadJson(message, file=ADAPTER_CONFIG, remedy=remedy) from error


class LoraSettings:
    """The validated fields of a LoRA config. An invalid field is listed in `invalid_fields` and treated as absent."""

    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        given = {key: value for key, value in (config or {}).items() if value is not None}
        self.invalid_fields = [
            key for key, kind in FIELD_TYPES.items() if key in given and not kind.accepts(given[key])
        ]
        self._fields = {key: value for key, value in given.items() if key not in self.invalid_fields}

    def get(self, key: str, default: Any = None) -> Any:
        """Return a field's value, or `default` if the field is absent, null or invalid."""
        return self._fields.get(key, default)

    @property
    def other_method(self) -> str | None:
        """Return the name of the PEFT method or LoRA variant, or None for plain LoRA, rsLoRA and DoRA."""
        method: str = self.get("peft_type", "LORA")
        if method != "LORA":
            return method
        return next((f"LoRA with {key}" for key in _VARIANT_FIELDS if self.get(key)), None)

    @property
    def base_altering_init(self) -> str | None:
        """Return the initialisation method if, like PiSSA, it moves part of each base weight into the adapter."""
        name = str(self.get("init_lora_weights")).lower()
        return name if name.startswith(_BASE_ALTERING_INITS) else None

    def rank_of(self, path: str) -> int | None:
        """Return a module's rank: from `rank_pattern` if that matches the path, and otherwise `r`."""
        rank: int | None = self._pattern_value("rank_pattern", path, default_field="r")
        return rank

    def alpha_of(self, path: str) -> float | None:
        """Return a module's alpha: from `alpha_pattern` if that matches the path, and otherwise `lora_alpha`."""
        alpha: float | None = self._pattern_value("alpha_pattern", path, default_field="lora_alpha")
        return alpha

    def scale(self, alpha: float | None, rank: int | None) -> float | None:
        """Return alpha / rank, or alpha / √rank for rsLoRA. Return None if either number is unknown."""
        return None if alpha is None or not rank else alpha / (math.sqrt(rank) if self.get("use_rslora") else rank)

    def _pattern_value(self, pattern_field: str, path: str, default_field: str) -> Any:
        patterns = self.get(pattern_field, {}).items()
        matching = (value for pattern, value in patterns if _fullmatch(rf"(.*\.)?({pattern})", path))
        return next(matching, self.get(default_field))

    @cached_property
    def _listed_names(self) -> dict[str, frozenset[str]]:
        keys = ("target_modules", "exclude_modules", "target_parameters")
        return {key: frozenset(() if _is_text(self.get(key)) else self.get(key, ())) for key in keys}

    def _field_matches(self, key: str, path: str) -> bool:
        """Return whether a field matches the path: as a regex if it is a string, and by suffix if it is a list."""
        if _is_text(pattern := self.get(key)):
            return bool(_fullmatch(pattern, path))
        return not self._listed_names[key].isdisjoint(path_suffixes(path))

    @property
    def targets_all_linear(self) -> bool:
        return str(self.get("target_modules")).lower() == "all-linear"

    def is_in_modules_to_save(self, path: str) -> bool:
        """Return whether the path is, or lies inside, a module that `modules_to_save` lists or the task implies."""
        entries = (*self.get("modules_to_save", ()), *_SAVED_FOR_TASK.get(self.get("task_type"), ()))
        return any(f".{entry}." in f".{path}." for entry in entries)

    def selects_parameter(self, name: str) -> bool:
        """Return whether `target_parameters` matches this parameter name."""
        return self._field_matches("target_parameters", name)

    def selects_module(self, path: str, *, is_inner_linear: bool = True) -> bool:
        """Return whether PEFT would put a LoRA on this module.

        `is_inner_linear` says that it is a linear layer other than the output head, which is what "all-linear" selects.
        """
        if self._field_matches("exclude_modules", path) or self.is_in_modules_to_save(path):
            return False
        if self.targets_all_linear:
            return is_inner_linear
        if path in self._listed_names["target_modules"]:
            return True
        return self._field_matches("target_modules", path) and self._is_in_layers_to_transform(path)

    def _is_in_layers_to_transform(self, path: str) -> bool:
        layers, stacks = self.get("layers_to_transform", []), self.get("layers_pattern") or []
        if layers == []:
            return True
        prefixes = [rf"(?:.*?\.)??{stack}" for stack in ([stacks] if _is_text(stacks) else stacks)] or [r".*?\.[^.]*"]
        matches = (_fullmatch(rf"{prefix}\.(?P<layer>[0-9]{{1,9}})\..*", path) for prefix in prefixes)
        match = next(filter(None, matches), None)
        return match is not None and int(match["layer"]) in (layers if isinstance(layers, list) else [layers])

    def trainable_token_ids(self, weight_name: str) -> list[int]:
        """Return the token ids that `trainable_token_indices` lists for this embedding weight."""
        ids = self.get("trainable_token_indices", [])
        if isinstance(ids, list):
            return ids
        return next((ids[suffix] for suffix in path_suffixes(weight_name.removesuffix(".weight")) if suffix in ids), [])
