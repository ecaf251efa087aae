"""The wording of a model's config, special tokens and chat template."""

from weighbridge.engine.api.results.description import (
    ChatTemplate,
    ConfigFile,
    ModelDescription,
    SpecialToken,
    TokenizerSummary,
)
from weighbridge.engine.util.units import abbreviated_list, plural

NO_CONFIG = "There is no config beside the weights. Copy config.json from the model that they came from."
NO_TOKENIZER = (
    "No tokenizer was found in a form that can be listed. If the model reads text, put the tokenizer that it was "
    "trained with beside the weights. A model for images or sound needs none."
)
NO_TEMPLATE = (
    "The model has no chat template, as is usual for a base model, so it takes plain text. To chat with it, or to "
    "fine-tune it on chats, give it the template of its instruct version."
)
TOKEN_HEADERS = ("Token", "Id", "Role", "Stops")


def config_remark(config: ConfigFile) -> str:
    """Return what to say beside a config file's name if some or all of its fields are not shown."""
    if not config.is_complete:
        return f"Only {len(config.fields):,} of its fields are listed"
    return "" if config.fields else "Empty or unreadable"


def token_cells(token: SpecialToken) -> tuple[str, str, str, str]:
    """Return a token's cells under `TOKEN_HEADERS`. Whitespace is quoted, so that it can be seen."""
    roles = [role.removesuffix("_token") for role in token.roles] + ["ends a turn"] * token.ends_turn
    text = token.text if token.text == token.text.strip() else repr(token.text)
    return text, str(token.id), ", ".join(roles) or ("" if token.is_special else "not special"), "Yes" * token.stops


def stopping(tokenizer: TokenizerSummary) -> str:
    """Say which tokens stop generation, and which setting decides that."""
    if tokenizer.stop_source is None:
        return "No stop tokens apply: the config names no model that generates text."
    if stops := [token_cells(token)[0] for token in tokenizer.special_tokens if token.stops]:
        return f"Generation stops at {abbreviated_list(stops, 4)}, according to {tokenizer.stop_source}."
    return f"No token stops generation, according to {tokenizer.stop_source}."


def token_count(tokenizer: TokenizerSummary) -> str:
    listed = len(tokenizer.special_tokens)
    count = plural(listed + tokenizer.omitted_count, "special or added token")
    return f"{count} of {tokenizer.size:,}" + (f" · {listed:,} listed" if tokenizer.omitted_count else "")


def template_origin(template: ChatTemplate) -> str:
    return f"From {template.file}" + ("" if template.is_complete else " · only the start is shown")


def in_order_of_use(tokenizer: TokenizerSummary) -> list[SpecialToken]:
    """Return the tokens by id, but with those that have a role or stop generation first, ahead of reserved ones."""
    return sorted(tokenizer.special_tokens, key=lambda token: not (token.roles or token.stops or token.ends_turn))


def template_legend(description: ModelDescription, *, shows_source: bool) -> str:
    """Explain the marks in the template's source or in the sample chat."""
    if not description.tokenizer:
        return "No tokens are marked, because the tokenizer could not be read."
    return "Special tokens are shaded, and stop tokens bold." + ("" if shows_source else " ¶ is a line's end.")
