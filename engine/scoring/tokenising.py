"""Turns examples into sequences of token ids, and chooses the prompt that the sample is generated from."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.checkpoints.tokenizer_files import TokenizerFiles
from weighbridge.engine.datasets import tokenising
from weighbridge.engine.datasets.conversations import Conversation
from weighbridge.engine.runtime.helper_processes import short_message

from .texts import Example

TokenIds = list[int]

_DEFAULT_PROMPT_TOKENS, _MAX_PROMPT_TOKENS = 16, 512
_MAX_CHARACTERS_PER_TOKEN = 32


class TokenisedText(NamedTuple):
    """The sequences to score and the prompt to generate from, with the tokenizer that produced them."""

    tokenizer: Any
    sequences: list[TokenIds]
    prompt: TokenIds
    is_truncated: bool

    @property
    def predicted_tokens(self) -> int:
        """Count the tokens that the loss is taken over, which is all but the first of each sequence."""
        return sum(len(ids) - 1 for ids in self.sequences)


def load_tokenizer(base_folder: Path, adapter_folder: Path | None) -> Any:
    """Load the adapter's tokenizer and chat template where it has them, and otherwise the base model's."""
    preferred = TokenizerFiles(adapter_folder or base_folder)
    folder = preferred.folder if preferred.has_vocabulary else base_folder
    tokenizer = tokenising.load_tokenizer(folder, folder.name)
    tokenizer.chat_template = (
        preferred.chat_template or tokenizer.chat_template or TokenizerFiles(base_folder).chat_template
    )
    return tokenizer


def tokenise(
    tokenizer: Any, examples: Iterable[Example], length: int, max_tokens: int, prompt: str | None
) -> TokenisedText:
    """Tokenise the examples, stopping at `max_tokens` tokens in total, and return the sequences and the prompt.

    An example longer than `length` tokens is split into several sequences, which are scored separately.
    """
    sequences: list[TokenIds] = []
    remaining, is_truncated, first_example = max_tokens, False, None
    for example in examples:
        if is_truncated := remaining < 2:
            break
        if isinstance(example, str):
            ids = tokenizer(example[: _MAX_CHARACTERS_PER_TOKEN * (remaining + 1)], verbose=False).input_ids
        else:
            ids = _apply_chat_template(tokenizer, example)
        if is_truncated := len(ids) > remaining:
            ids = ids[:remaining]
        remaining -= len(ids)
        sequences += [piece for start in range(0, len(ids), length) if len(piece := ids[start : start + length]) > 1]
        first_example = first_example or (example if sequences else None)
    if first_example is None:
        return TokenisedText(tokenizer, [], [], is_truncated)
    prompt_ids = _prompt_ids(tokenizer, prompt, first_example, sequences[0])
    return TokenisedText(
        tokenizer, sequences, prompt_ids[-min(_MAX_PROMPT_TOKENS, max(length // 2, 1)) :], is_truncated
    )


def _prompt_ids(tokenizer: Any, prompt: str | None, example: Example, example_ids: TokenIds) -> TokenIds:
    """Tokenise the user's prompt, or else take the start of the example: for a chat, up to the first reply."""
    if isinstance(example, str):
        start = example_ids[: min(_DEFAULT_PROMPT_TOKENS, len(example_ids) // 2)]
        return list(tokenizer(prompt).input_ids) if prompt else start
    reply = next((index for index, turn in enumerate(example) if index and turn["role"] == "assistant"), len(example))
    turns = [{"role": "user", "content": prompt}] if prompt else example[:reply]
    return _apply_chat_template(tokenizer, turns, add_generation_prompt=True)


def _apply_chat_template(tokenizer: Any, turns: Conversation, *, add_generation_prompt: bool = False) -> TokenIds:
    if not tokenizer.chat_template:
        message = "The text file holds chat messages, but the model has no chat template."
        raise BadRequest(message, remedy="Give plain text instead.")
    try:
        ids: TokenIds = tokenizer.apply_chat_template(
            turns, add_generation_prompt=add_generation_prompt, return_dict=False
        )
    except Exception as error:
        message = f"The model's chat template rejects a conversation in the text file: {short_message(error)}."
        remedy = "Give each message a role and a content, with the roles in the order that the template expects."
        raise BadRequest(message, remedy=remedy) from error
    return ids
