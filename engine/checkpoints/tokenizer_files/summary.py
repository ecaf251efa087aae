"""Describes a folder's tokenizer for display."""

from dataclasses import dataclass
from pathlib import Path

from weighbridge.engine.api.events import Job
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG

from .files import TokenizerFiles
from .sample_chat import SampleChat, rendering_sample_chat
from .stop_tokens import StopTokens


@dataclass(frozen=True)
class SpecialToken:
    """A special token. `roles` are names such as `eos_token`, and `stops` is whether `generate` stops at it."""

    text: str
    id: int
    roles: tuple[str, ...]
    stops: bool


@dataclass(frozen=True)
class TokenizerSummary:
    """`size` is the number of embedding rows that the tokenizer needs, or None if it cannot be read."""

    size: int | None
    special_tokens: tuple[SpecialToken, ...]
    chat: SampleChat


def describe_tokenizer(folder: Path) -> Job[TokenizerSummary]:
    """Return the special tokens of the tokenizer in `folder`, by id, and its template rendered on a sample chat."""
    files = TokenizerFiles(folder)
    with rendering_sample_chat(files) as wait_for_chat:
        tokens, stops = files.tokens, StopTokens.read(files, files.read_json(MODEL_CONFIG))
        chat = yield from wait_for_chat()
    special = (
        SpecialToken(
            token.text,
            token.id,
            tuple(role for role, text in files.special_tokens.items() if text == token.text),
            token.id in stops.ids,
        )
        for token in (tokens.added.values() if tokens else ())
        if token.is_special
    )
    return TokenizerSummary(tokens.size if tokens else None, tuple(sorted(special, key=lambda each: each.id)), chat)
