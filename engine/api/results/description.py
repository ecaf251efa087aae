"""The result of describing what a model has besides its weights: its config, special tokens and chat template."""

from dataclasses import dataclass

from weighbridge.engine.api.findings import Finding


@dataclass(frozen=True, slots=True)
class ConfigField:
    """One field of a config. `path` has the keys and list positions that lead to it.

    `value` is for display: JSON, shortened if it is long, or the size of a section whose own fields follow it.
    """

    path: tuple[str, ...]
    value: str


@dataclass(frozen=True, slots=True)
class ConfigFile:
    """A config file, or a GGUF file's metadata. `is_complete` is false if there were too many fields to list."""

    name: str
    fields: tuple[ConfigField, ...]
    is_complete: bool


@dataclass(frozen=True, slots=True)
class SpecialToken:
    """A token that is matched whole, or that has a role. `roles` are names such as `eos_token`.

    `stops` is whether generation stops at it, and `ends_turn` whether the chat template ends a reply with it.
    `is_special` is false for a token that decoding always keeps, such as `<think>`.
    """

    text: str
    id: int
    roles: tuple[str, ...]
    stops: bool
    ends_turn: bool
    is_special: bool


@dataclass(frozen=True, slots=True)
class TokenizerSummary:
    """A tokenizer's special tokens by id, without the `omitted_count` least used ones if there are very many.

    `size` is the number of embedding rows that it needs. `stop_source` says where the stop tokens come from.
    """

    size: int
    special_tokens: tuple[SpecialToken, ...]
    omitted_count: int
    stop_source: str | None


@dataclass(frozen=True, slots=True)
class ChatTemplate:
    """The default chat template in `file`, and the `prompt` that it makes of a sample chat.

    `source` is empty if there is no template, and `prompt` if it could not be rendered. `is_complete` is false if
    either was shortened.
    """

    file: str
    source: str
    prompt: str
    is_complete: bool


@dataclass(frozen=True, slots=True)
class ModelDescription:
    """`tokenizer` is None if there is none that can be read. `findings` say why a part is absent, and are no check."""

    name: str
    configs: tuple[ConfigFile, ...]
    tokenizer: TokenizerSummary | None
    chat_template: ChatTemplate
    findings: tuple[Finding, ...]
