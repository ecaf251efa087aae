"""Converts the common ways of writing a conversation to the messages that a chat template takes."""

from collections.abc import Mapping
from typing import Any

Conversation = list[dict[str, Any]]
ROLE_BY_SHAREGPT_SPEAKER = {"human": "user", "gpt": "assistant"}


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(turn, dict) and "role" in turn for turn in value)


def normalise_turn(turn: Any, role_by_speaker: Mapping[str, str] = ROLE_BY_SHAREGPT_SPEAKER) -> Any:
    """Convert a ShareGPT turn, or one whose content is a list of text pieces, to a `role` and a string `content`."""
    match turn:
        case {"from": str(speaker), "value": content}:
            return normalise_turn({"role": role_by_speaker.get(speaker, speaker), "content": content})
        case {"content": str(content)}:
            return turn | {"content": replace_lone_surrogates(content)}
        case {"content": list(pieces)} if all(isinstance(piece, dict) and "text" in piece for piece in pieces):
            return normalise_turn(turn | {"content": "".join(str(piece["text"]) for piece in pieces)})
    return turn


def alpaca_turns(instruction: str, extra_input: Any, output: str) -> Conversation:
    """Return the fields of an Alpaca record as the user's turn and the assistant's answer."""
    question = f"{instruction}\n\n{extra_input}" if extra_input else instruction
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": output}]
    return [normalise_turn(turn) for turn in turns]


def replace_lone_surrogates(text: str) -> str:
    """Replace each unpaired surrogate, such as half an emoji, with "?". JSON allows them, but tokenizers do not."""
    return text.encode(errors="replace").decode()
