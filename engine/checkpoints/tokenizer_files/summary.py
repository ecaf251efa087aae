"""Summarises a tokenizer and its chat template for display, within a bounded size."""

from collections.abc import Collection

from weighbridge.engine.api.results.description import ChatTemplate, SpecialToken, TokenizerSummary

from .files import TokenizerFiles
from .sample_chat import SampleChat
from .stop_tokens import end_of_turn_tokens
from .tokens import AddedToken

MAX_TOKENS = 1000
MAX_TEMPLATE_CHARACTERS = 30_000
_MAX_TOKEN_CHARACTERS = 200
_MAX_ROLES = 20


def summarise_tokens(
    files: TokenizerFiles, chat: SampleChat, stop_ids: Collection[int], stop_source: str | None
) -> TokenizerSummary | None:
    """List the added tokens, and any other that stops generation. Return None if the tokens cannot be read."""
    if not (tokens := files.tokens):
        return None
    stops, roles = set(stop_ids), dict[str, list[str]]()
    for role, text in files.special_tokens.items():
        roles.setdefault(text, []).append(role[:_MAX_TOKEN_CHARACTERS])
    words = {text: AddedToken(text, n, False) for text, n in tokens.ids.items() if n in stops or text in roles}
    ends = end_of_turn_tokens(files, chat) if chat.after_last_reply is not None else []
    shown_text = chat.prompt[:MAX_TEMPLATE_CHARACTERS] + (files.chat_template or "")[:MAX_TEMPLATE_CHARACTERS]

    def rank(token: AddedToken) -> tuple[bool, bool, int]:
        is_used = token.id in stops or token.text in roles or token.text in shown_text
        return not is_used, not token.is_special, token.id

    ranked = sorted({**words, **tokens.added}.values(), key=rank)
    listed = tuple(
        SpecialToken(
            token.text[:_MAX_TOKEN_CHARACTERS],
            token.id,
            tuple(roles.get(token.text, [])[:_MAX_ROLES]),
            stops=token.id in stops,
            ends_turn=token in ends,
            is_special=token.is_special,
        )
        for token in sorted(ranked[:MAX_TOKENS], key=lambda each: each.id)
    )
    return TokenizerSummary(tokens.size, listed, len(ranked) - len(listed), stop_source)


def summarise_template(files: TokenizerFiles, chat: SampleChat) -> ChatTemplate:
    source, limit = files.chat_template or "", MAX_TEMPLATE_CHARACTERS
    is_complete = max(len(source), len(chat.prompt)) <= limit
    return ChatTemplate(files.chat_template_file, source[:limit], chat.prompt[:limit], is_complete)
