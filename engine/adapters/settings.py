"""A LoRA config as PEFT reads it: which modules it selects, and at what rank and scale."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import regex

from weighbridge.engine.api.errors import BadJson
from weighbridge.engine.checkpoints.weight_sets import ADAPTER_CONFIG

TASK_HEADS = frozenset({"classifier", "pre_classifier", "classification_head", "score", "qa_outputs"})
"""For a task, PEFT lists several of these in modules_to_save, whichever the model has."""
_PATIENCE_SECONDS = 1
_ALTERING = ("pissa", "olora", "loftq", "corda", "astra", "lora_ga")
_VARIANTS = ("use_qalora", "use_bdlora", "arrow_config", "kasa_config", "velora_config", "monteclora_config")
"""Fields that change LoRA's tensors or its arithmetic."""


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
        # A huge repeat count costs its size in memory, and no path is that long.
        return _is_text(value) and not regex.search(r"\{\d*,?\d{4}", value) and bool(regex.compile(value))
    except (regex.error, RecursionError):
        return False


def _list_of(check: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(check, value))


def _map_of(check: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(_is_regex, value)) and all(map(check, value.values()))


def _either(*checks: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: any(check(value) for check in checks)


def _is_flag(value: Any) -> bool:
    return value in (True, False)


def _is_initialisation(value: Any) -> bool:
    return _is_flag(value) or str(value).lower().startswith(
        (*_ALTERING, "gaussian", "eva", "orthogonal", "mica", "nora")
    )


def _one_of(*names: str) -> tuple[str, Callable[[Any], bool]]:
    return f"one of {', '.join(names)}", lambda value: value in names


NEVER_NULL = ("rank_pattern", "alpha_pattern", "bias", "lora_dropout")
FORMS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "peft_type": ("a name", _is_text),
    "r": ("a positive whole number", _is_count),
    "lora_alpha": ("a number other than zero", lambda value: _is_number(value) and value != 0),
    "lora_dropout": ("a number from 0 to 1", lambda value: _is_number(value) and 0 <= value <= 1),
    "task_type": _one_of("CAUSAL_LM", "SEQ_CLS", "SEQ_2_SEQ_LM", "TOKEN_CLS", "QUESTION_ANS", "FEATURE_EXTRACTION"),
    "bias": _one_of("none", "all", "lora_only"),
    "init_lora_weights": ("true, false or the name of a method", _is_initialisation),
    **dict.fromkeys(("use_dora", "use_rslora", "lora_bias", "fan_in_fan_out"), ("true or false", _is_flag)),
    "target_modules": ("a list of names, or a regex", _either(_list_of(_is_text), _is_regex)),
    "exclude_modules": ("a list of names, or a regex", _either(_list_of(_is_text), _is_regex)),
    "target_parameters": ("a list of names", _list_of(_is_text)),
    "modules_to_save": ("a list of names", _list_of(_is_text)),
    "layers_to_transform": ("a layer's number, or a list of them", _either(_is_index, _list_of(_is_index))),
    "layers_pattern": ("a name, or a list of them", _either(_is_regex, _list_of(_is_regex))),
    "layer_replication": ("a list of ranges", _list_of(lambda pair: _list_of(_is_index)(pair) and len(pair) == 2)),
    "rank_pattern": ("a map from regex to rank", _map_of(_is_count)),
    "alpha_pattern": ("a map from regex to alpha", _map_of(_is_number)),
    "trainable_token_indices": ("a list of ids", _either(_list_of(_is_index), _map_of(_list_of(_is_index)))),
    "base_model_name_or_path": ("a name", _is_text),
}


def tails(path: str) -> Iterator[str]:
    """The path, and what follows each of its dots."""
    while path:
        yield path
        path = path.partition(".")[2]


def _match(pattern: str, path: str) -> Any:
    try:
        return regex.fullmatch(pattern, path, timeout=_PATIENCE_SECONDS)
    except (TimeoutError, regex.error) as error:
        message = f"{ADAPTER_CONFIG} has a regex that PEFT would not get through: {pattern[:200]}"
        raise BadJson(message, file=ADAPTER_CONFIG, remedy="Write it more simply, or list the modules.") from error


class Settings:
    """A field that has the wrong form is in `malformed`, and otherwise counts as absent."""

    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        given = {key: value for key, value in (config or {}).items() if value is not None}
        self.malformed = [key for key, (_, check) in FORMS.items() if key in given and not check(given[key])]
        self._fields = {key: value for key, value in given.items() if key not in self.malformed}

    def get(self, key: str, default: Any = None) -> Any:
        return self._fields.get(key, default)

    @property
    def other_method(self) -> str | None:
        method: str = self.get("peft_type", "LORA")
        return method if method != "LORA" else next((f"LoRA with {key}" for key in _VARIANTS if self.get(key)), None)

    @property
    def altered_base(self) -> str | None:
        """The initialisation, if it is one that moves part of each weight into the adapter."""
        name = str(self.get("init_lora_weights")).lower()
        return name if name.startswith(_ALTERING) else None

    def rank_of(self, path: str) -> int | None:
        rank: int | None = self._first_match("rank_pattern", path, "r")
        return rank

    def alpha_of(self, path: str) -> float | None:
        alpha: float | None = self._first_match("alpha_pattern", path, "lora_alpha")
        return alpha

    def scale(self, alpha: float | None, rank: int | None) -> float | None:
        return None if alpha is None or not rank else alpha / (math.sqrt(rank) if self.get("use_rslora") else rank)

    def _first_match(self, patterns: str, path: str, otherwise: str) -> Any:
        matching = (value for key, value in self.get(patterns, {}).items() if _match(rf"(.*\.)?({key})", path))
        return next(matching, self.get(otherwise))

    @cached_property
    def _lists(self) -> dict[str, frozenset[str]]:
        keys = ("target_modules", "exclude_modules", "target_parameters")
        return {key: frozenset(() if _is_text(self.get(key)) else self.get(key, ())) for key in keys}

    def _names(self, key: str, path: str) -> bool:
        pattern = self.get(key)
        return bool(_match(pattern, path)) if _is_text(pattern) else not self._lists[key].isdisjoint(tails(path))

    @property
    def takes_all_linear(self) -> bool:
        return str(self.get("target_modules")).lower() == "all-linear"

    def saves(self, path: str) -> bool:
        return any(f".{entry}." in f".{path}." for entry in self.get("modules_to_save", ()))

    def selects_parameter(self, name: str) -> bool:
        return self._names("target_parameters", name)

    def selects(self, path: str, *, is_inner_linear: bool = True) -> bool:
        if self._names("exclude_modules", path) or self.saves(path):
            return False
        if self.takes_all_linear:
            return is_inner_linear
        if path in self._lists["target_modules"]:
            return True
        return self._names("target_modules", path) and self._in_layers(path)

    def _in_layers(self, path: str) -> bool:
        layers, names = self.get("layers_to_transform", []), self.get("layers_pattern") or []
        if layers == []:
            return True
        leads = [rf"(?:.*?\.)??{name}" for name in ([names] if _is_text(names) else names)] or [r".*?\.[^.]*"]
        found = next(filter(None, (_match(rf"{lead}\.(?P<layer>[0-9]{{1,9}})\..*", path) for lead in leads)), None)
        return found is not None and int(found["layer"]) in (layers if isinstance(layers, list) else [layers])

    def token_ids(self, path: str) -> list[int]:
        ids = self.get("trainable_token_indices", [])
        return ids if isinstance(ids, list) else next((ids[tail] for tail in tails(path) if tail in ids), [])
