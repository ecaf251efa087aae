"""Works out which tokens stop a model's generation, and which ones should."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG

from .files import GENERATION_CONFIG, TokenizerFiles
from .reading import read_object
from .sample_chat import SampleChat
from .tokens import AddedToken

TOKEN_LIKE = re.compile(r"<[^<>\s]{1,60}>")
_GENERATING_CLASS = re.compile(r"CausalLM|LMHead|ConditionalGeneration|Seq2Seq")
_TEXT_SECTIONS = ("decoder", "generator", "text_config")


def generates_text(config: dict[str, Any]) -> bool:
    names = config.get("architectures")
    return isinstance(names, list) and any(_GENERATING_CLASS.search(str(name)) for name in names)


def as_ids(value: Any) -> list[int]:
    """Return the ids in a field such as `eos_token_id`, which is one id or a list. `generate` takes 2.0 for 2."""
    values = value if isinstance(value, list) else [value]
    return [int(each) for each in values if type(each) is int or (type(each) is float and each.is_integer())]


def config_field(config: dict[str, Any], key: str) -> tuple[str, Any]:
    """Return the dotted path and the value of a model's setting, which may be in the text model's section."""
    if config.get(key) is None:
        for name in _TEXT_SECTIONS:
            if isinstance(section := config.get(name), dict) and section.get(key) is not None:
                return f"{name}.{key}", section[key]
    return key, config.get(key)


@dataclass(frozen=True)
class StopTokens:
    """The ids and strings at which `generate` stops. `value` is what the `field` of `file` holds."""

    file: str
    field: str
    value: Any
    strings: list[str]

    @property
    def ids(self) -> list[int]:
        return as_ids(self.value)

    @property
    def is_well_formed(self) -> bool:
        """Return whether the field is empty, or holds only ids."""
        return self.value is None or self.ids in (self.value, [self.value])

    @classmethod
    def read(cls, files: TokenizerFiles, config: dict[str, Any]) -> "StopTokens":
        """transformers reads config.json only if it cannot read generation_config.json, and never the tokenizer."""
        file, settings = MODEL_CONFIG, config
        with suppress(WeighbridgeError, KeyError):
            file, settings = GENERATION_CONFIG, read_object(files.paths[GENERATION_CONFIG])
        strings = settings.get("stop_strings")
        strings = [each for each in (strings if isinstance(strings, list) else [strings]) if isinstance(each, str)]
        return cls(file, *config_field(settings, "eos_token_id"), strings)


def end_of_turn_tokens(files: TokenizerFiles, chat: SampleChat) -> list[AddedToken]:
    """List the tokens of which any one would stop a reply, starting with the one that a model learns to end with.

    They are the first token after a chat's last reply, and the further ones there that follow every reply. A template
    that puts none there, as GLM's does, relies on the token that opens the next turn. Without a template, it is the
    tokenizer's EOS token.
    """
    if not (tokens := files.tokens):
        return []
    if chat.after_last_reply is None:
        return [tokens.added[files.eos_token]] if files.eos_token in tokens.added and files.eos_token else []
    last, between = tokens.added_in(chat.after_last_reply), tokens.added_in(chat.between_turns)
    if not last and TOKEN_LIKE.search(chat.after_last_reply):  # The template means to end with a token that is absent.
        return []
    ends = dict.fromkeys([*last[:1], *(each for each in between if each in last or not last)])
    return sorted(ends, key=lambda each: each.text != files.eos_token)


def missing_stop_token(files: TokenizerFiles, chat: SampleChat, stops: StopTokens) -> AddedToken | None:
    """Return the token that ends a turn if generation would run past it, and otherwise None."""
    ends = end_of_turn_tokens(files, chat)
    if any(each.id in stops.ids for each in ends) or any(each in chat.between_turns for each in stops.strings):
        return None
    return ends[0] if ends else None
