"""Loads a model's tokenizer, and tokenises texts and conversations through transformers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import transformers

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.checkpoints.tokenizer_files import TokenizerFiles
from weighbridge.engine.runtime.helper_processes import short_message

from .conversations import ROLE_BY_SHAREGPT_SPEAKER
from .examples import BadRecord, Content

_IDS_ONLY = {"verbose": False, "return_attention_mask": False, "return_token_type_ids": False}


def load_tokenizer(folder: Path, name: str) -> Any:
    """Load the tokenizer in a folder, without running any code from there. `name` is the model's, for messages."""
    remedy = "Copy the model's tokenizer files into its folder."
    if not TokenizerFiles(folder).has_vocabulary:
        raise BadRequest(f"{name} has no tokenizer.", file=name, remedy=remedy)
    try:
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:
        message = f"The tokenizer in {name} cannot be loaded: {short_message(error)}."
        raise BadRequest(message, file=name, remedy=remedy) from error


def tokenise_batch(tokenizer: Any, batch: Sequence[Content], options: dict[str, Any]) -> Sequence[Sequence[int]]:
    """Return the token ids of sequences that are all of one kind. `options` are for the chat template."""
    if isinstance(batch[0], tuple):
        return batch  # type: ignore[return-value]
    if isinstance(batch[0], str):
        return list(tokenizer(list(batch), **_IDS_ONLY).input_ids)
    if not tokenizer.chat_template:
        remedy = "Plan for the model's instruct version, add a chat_template.jinja to its folder, or give plain text."
        raise BadRecord("holds chat messages, but the model has no chat template", remedy)
    try:
        return list(tokenizer.apply_chat_template(batch, return_dict=False, tokenizer_kwargs=_IDS_ONLY, **options))
    except Exception as error:
        remedy = "Give each message a role and a content, with the roles in the order that the template expects."
        raise BadRecord(f"is rejected by the model's chat template: {short_message(error)}", remedy) from error


def takes_sharegpt_speakers(tokenizer: Any) -> bool:
    """Return whether the chat template renders turns whose roles are human and gpt. Many drop or reject them."""
    turns = [{"role": speaker, "content": f"A turn by {speaker}."} for speaker in ROLE_BY_SHAREGPT_SPEAKER]
    try:
        text = tokenizer.apply_chat_template(turns, tokenize=False)
    except Exception:
        return False
    return all(turn["content"] in text for turn in turns)
