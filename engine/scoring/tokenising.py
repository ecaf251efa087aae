"""Turns examples into sequences of ids, and picks a prompt for the sample."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import transformers

from weighbridge.engine.adapters.tokenizers import TokenizerFiles
from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.runtime.helper_processes import gist

from .model_loss import Ids
from .texts import Conversation, Example

_PROMPT_TOKENS, _MOST_PROMPT_TOKENS = 16, 512
_MOST_CHARACTERS_IN_A_TOKEN = 32


class Batch(NamedTuple):
    sequences: list[Ids]
    prompt: Ids
    is_cut: bool


def load_tokenizer(base: Path, adapter: Path | None) -> Any:
    """The adapter's, where it has one."""
    own = TokenizerFiles(adapter or base)
    folder = own.folder if own.has_vocabulary else base
    remedy = "Copy the model's tokenizer files into its folder."
    if not TokenizerFiles(folder).has_vocabulary:
        raise BadRequest(f"{folder.name} has no tokenizer.", file=folder, remedy=remedy)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:
        raise BadRequest(
            f"The tokenizer in {folder.name} cannot be loaded: {gist(error)}.", file=folder, remedy=remedy
        ) from error
    tokenizer.chat_template = own.raw_template or tokenizer.chat_template or TokenizerFiles(base).raw_template
    return tokenizer


def _chat_ids(tokenizer: Any, turns: Conversation, *, to_answer: bool = False) -> Ids:
    if not tokenizer.chat_template:
        raise BadRequest("The file has chat messages, and the model no chat template.", remedy="Give plain text.")
    try:
        ids: Ids = tokenizer.apply_chat_template(turns, add_generation_prompt=to_answer, return_dict=False)
    except Exception as error:
        message = f"The chat template refuses a conversation: {gist(error)}."
        raise BadRequest(
            message, remedy="Give each message a role and a content, in the order that it expects."
        ) from error
    return ids


def tokenised(tokenizer: Any, examples: Iterable[Example], length: int, most_tokens: int, prompt: str | None) -> Batch:
    """A long example is cut into sequences of `length`, none of which sees the one before."""
    sequences: list[Ids] = []
    left, is_cut, first = most_tokens, False, None
    for example in examples:
        if is_cut := left < 2:
            break
        if isinstance(example, str):
            ids = tokenizer(example[: _MOST_CHARACTERS_IN_A_TOKEN * (left + 1)], verbose=False).input_ids
        else:
            ids = _chat_ids(tokenizer, example)
        if is_cut := len(ids) > left:
            ids = ids[:left]
        left -= len(ids)
        sequences += [piece for start in range(0, len(ids), length) if len(piece := ids[start : start + length]) > 1]
        first = first or (example if sequences else None)
    if first is None:
        return Batch([], [], is_cut)
    if isinstance(first, str):
        asked = tokenizer(prompt).input_ids if prompt else sequences[0][: min(_PROMPT_TOKENS, len(sequences[0]) // 2)]
    else:
        answer = next((n for n, turn in enumerate(first) if n and turn["role"] == "assistant"), len(first))
        turns = [{"role": "user", "content": prompt}] if prompt else first[:answer]
        asked = _chat_ids(tokenizer, turns, to_answer=True)
    return Batch(sequences, asked[-min(_MOST_PROMPT_TOKENS, max(length // 2, 1)) :], is_cut)
