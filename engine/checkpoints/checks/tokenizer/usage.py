"""Sorts a tokenizer's added tokens by whether a model would ever be given them."""

import re

from weighbridge.engine.checkpoints.tokenizer_files import TokenizerFiles
from weighbridge.engine.checkpoints.tokenizer_files.sample_chat import SampleChat
from weighbridge.engine.checkpoints.tokenizer_files.tokens import AddedToken
from weighbridge.engine.util.units import abbreviated_list

_SPARE = re.compile(
    r"reserved|unused|placeholder|dummy|extra_?(id|token)?_?[0-9]|(special|control)_[0-9]"  # Kept for later use.
    r"|image|img|vision|video|audio"  # A processor's features take their place.
    r"|<(PRE|MID|SUF|EOT)>",  # Code Llama's tokenizer has them whether or not the model was trained to fill in.
    re.IGNORECASE,
)
_MAX_TOKEN_CHARACTERS = 60


def is_marker(token: AddedToken) -> bool:
    """Return whether the token is markup, such as `<tool_call>`, and not a word of ordinary text."""
    return token.is_special or token.text.startswith(("<", "["))


def is_spare(token: AddedToken) -> bool:
    """Return whether the token's name shows that it is not meant to be looked up in the embedding."""
    return is_marker(token) and bool(_SPARE.search(token.text))


def tokens_in_every_chat(files: TokenizerFiles, chat: SampleChat) -> set[str]:
    return {each.text for each in files.tokens.added_in(chat.prompt + chat.finished)} if files.tokens else set()


def listed(texts: list[str]) -> str:
    """List a few tokens for a message, with unprintable characters escaped."""
    shown = [text if text.isprintable() else repr(text) for text in texts]
    return abbreviated_list([text[:_MAX_TOKEN_CHARACTERS] for text in shown], 4)
