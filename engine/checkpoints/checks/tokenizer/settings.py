"""Finds settings of a tokenizer or of generation that are valid JSON, but that transformers refuses."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.checkpoints.tokenizer_files import GENERATION_CONFIG, TokenizerFiles
from weighbridge.engine.checkpoints.tokenizer_files.reading import BadTokenizer, read_object
from weighbridge.engine.checkpoints.tokenizer_files.tokens import text_of

_Rules = dict[str, tuple[str, Callable[[Any], bool]]]
"""For each setting, what it must be, in words and as a test."""


def _is_token(value: Any) -> bool:
    return value in (None, "") or bool(text_of(value))


def _are_tokens(value: Any) -> bool:
    tokens = list(value.values()) if isinstance(value, dict) else value
    return not value or (isinstance(tokens, list) and all(map(_is_token, tokens)))


def _are_added_tokens(entries: Any) -> bool:
    return isinstance(entries, dict) and all(key.isdecimal() and type(each) is dict for key, each in entries.items())


def _is_template(value: Any) -> bool:
    if isinstance(value, list):
        return all(isinstance(each, dict) and {"name", "template"} <= each.keys() for each in value)
    return isinstance(value, str | dict | None)


_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_TOKENIZER: _Rules = {
    **dict.fromkeys(_ROLES, ("the text of a token", _is_token)),
    **dict.fromkeys(("additional_special_tokens", "extra_special_tokens"), ("a list of tokens", _are_tokens)),
    **dict.fromkeys(("padding_side", "truncation_side"), ('"left" or "right"', lambda side: side in ("left", "right"))),
    "added_tokens_decoder": ("a map from ids to tokens", _are_added_tokens),
    "chat_template": ("a template, or a list of named templates", _is_template),
    "model_max_length": ("a number", lambda value: isinstance(value, int | float | None)),
    "tokenizer_class": ("the name of a class", lambda value: isinstance(value, str | None)),
}
_LOADING: _Rules = {
    "pad_token_id": ("one id", lambda value: isinstance(value, int | float)),
    "max_new_tokens": ("above 0", lambda value: isinstance(value, int | float) and value > 0),
}
_POSITIVE_FLOAT = "above 0, with a decimal point", lambda value: value == 1 or (isinstance(value, float) and value > 0)
_GENERATING: _Rules = {"repetition_penalty": _POSITIVE_FLOAT}
_SAMPLING: _Rules = {
    "temperature": _POSITIVE_FLOAT,
    "top_k": ("a whole number, or 0 for no limit", lambda value: value == 0 or (isinstance(value, int) and value > 0)),
}


def require_tokenizer_settings(path: Path) -> None:
    """Raise if a file of the tokenizer's settings cannot be read, or has a value that transformers refuses."""
    if fault := _first_fault(read_object(path), _TOKENIZER):
        raise BadTokenizer(f"In {path.name}, {fault}.", file=path, remedy="Correct it, or download the file again.")


def refused_generation_settings(files: TokenizerFiles) -> Iterator[Finding]:
    """Report an error if a setting stops the load, or a warning if it stops only a `generate` that uses the default."""
    settings = {key: value for key, value in files.read_json(GENERATION_CONFIG).items() if value is not None}
    severity: Severity
    if fault := _first_fault(settings, _LOADING):
        severity, effect = "error", "from_pretrained fails"
    elif fault := _first_fault(settings, _GENERATING | (_SAMPLING if settings.get("do_sample") else {})):
        severity, effect = "warning", "generate() fails unless the call overrides it"
    else:
        return
    message = f"In {GENERATION_CONFIG}, {fault}, so {effect}."
    yield Finding(severity, Code.BAD_TOKENIZER, GENERATION_CONFIG, message, "Correct the setting, or remove it.")


def _first_fault(settings: dict[str, Any], rules: _Rules) -> str | None:
    for key, (expected, is_valid) in rules.items():
        if key in settings and not is_valid(settings[key]):
            return f"{key} must be {expected}, but is {settings[key]!r:.80}"
    return None
