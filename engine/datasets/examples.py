"""Turns a dataset's records into the sequences that a trainer tokenises, whichever columns they use."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from weighbridge.engine.util.units import abbreviated_list

from .conversations import (
    ROLE_BY_SHAREGPT_SPEAKER,
    Conversation,
    alpaca_turns,
    is_conversation,
    normalise_turn,
    replace_lone_surrogates,
)

Content = str | Conversation | tuple[int, ...]
"""A sequence as text, as messages, or as token ids."""

_LAYOUTS = (
    *(("text",), ("messages",), ("conversations",), ("prompt", "completion"), ("instruction", "output")),
    *(("chosen", "rejected"), ("input_ids",)),
)
COLUMNS = frozenset(column for layout in _LAYOUTS for column in layout)
_JSON_COLUMNS = ("messages", "conversations", "input_ids", "labels", "tools", "history", "chat_template_kwargs")
"""The columns whose value a table may hold as a string of JSON."""
_COLUMNS_REMEDY = f"Use one of the sets of columns that are understood: {'; '.join(map(' and '.join, _LAYOUTS))}."
_IGNORED_LABEL = -100


class BadRecord(Exception):
    """A record cannot be trained on. `cause` completes a sentence that starts with the record's location."""

    def __init__(self, cause: str, remedy: str) -> None:
        self.cause, self.remedy = cause, remedy


class Example(NamedTuple):
    """One training example: a single sequence, or DPO's chosen and rejected sequences.

    `prompt` is the start of the sequences, on which no loss is computed. `options` are passed to the chat template.
    """

    sequences: tuple[Content, ...]
    prompt: Content | None
    options: dict[str, Any]


@dataclass
class ExampleReader:
    """Reads records for one trainer and tokenizer. `layouts` collects the first column of each layout that it meets."""

    wants_pairs: bool
    has_chat_template: bool
    renames_speakers: bool
    layouts: set[str] = field(default_factory=set)

    def read(self, value: Any) -> Example | None:
        """Return a record's example, or None if the record is empty."""
        fields = _as_fields(value)
        if (not fields or COLUMNS & fields.keys()) and all(_is_blank(fields.get(each)) for each in (*COLUMNS, "input")):
            return None
        record = {name: _parsed(name, each) for name, each in fields.items() if each is not None}
        prompt, sequences = self._pair(record) if self.wants_pairs else self._single(record)
        if not isinstance(options := record.get("chat_template_kwargs") or {}, dict):
            raise BadRecord("has chat_template_kwargs that are not an object", "Correct or remove them.")
        return Example(sequences, prompt or None, {"tools": record.get("tools") or None} | options)

    def _single(self, record: dict[str, Any]) -> tuple[Content | None, tuple[Content]]:
        """Return the prompt, or None, and the one sequence of a record for supervised training.

        The sets of columns are tried in SFTTrainer's order, which matters when a record has more than one set.
        """
        match record:
            case {"input_ids": list(ids)} if ids and set(map(type, ids)) == {int}:
                labels = record["labels"] if isinstance(record.get("labels"), list) else ids
                start = next((index for index, label in enumerate(labels) if label != _IGNORED_LABEL), len(ids))
                return tuple(ids[:start]), (tuple(ids),)
            case {"prompt": str(prompt), "completion": str(completion)}:
                return replace_lone_surrogates(prompt), (replace_lone_surrogates(prompt + completion),)
            case {"prompt": str() | list() as prompt, "completion": str() | list() as completion}:
                turns = self._turns(prompt, "user")
                return turns, (turns + self._turns(completion, "assistant"),)
            case {"messages": [_, *_] as turns}:
                return None, (self._turns(turns),)
            case {"conversations": [_, *_] as turns}:
                self.layouts.add("conversations")
                return None, (self._earlier_turns(record) * self.renames_speakers + self._turns(turns),)
            case {"text": str(text)} if text.strip():
                return None, (replace_lone_surrogates(text),)
            case {"instruction": str(instruction), "output": str() | int() | float() as output}:
                self.layouts.add("instruction")
                turns = self._earlier_turns(record) + alpaca_turns(instruction, record.get("input"), str(output))
                return None, (turns if self.has_chat_template else "\n\n".join(str(turn["content"]) for turn in turns),)
            case {"chosen": _, "rejected": _}:
                raise BadRecord("is a preference pair, which only DPO trains on", "Choose the trainer dpo.")
        raise _not_understood(record)

    def _pair(self, record: dict[str, Any]) -> tuple[Content, tuple[Content, Content]]:
        if not {"chosen", "rejected"} <= record.keys():
            cause = f"has the columns {_names(record)}, and DPO needs chosen and rejected"
            raise BadRecord(cause, "Give a dataset of preference pairs, or choose another trainer.")
        answers = record["chosen"], record["rejected"]
        prompt = record.get("prompt") or record.get("conversations") or record.get("question") or ""
        if not prompt and isinstance(instruction := record.get("instruction"), str):
            prompt = alpaca_turns(instruction, record.get("input"), "")[0]["content"]
        chosen: Any
        rejected: Any
        if all(isinstance(each, str) for each in (prompt, *answers)):
            prompt, chosen, rejected = map(replace_lone_surrogates, (prompt, *answers))
        else:
            chosen, rejected = (self._turns(each, "assistant") for each in answers)
            is_repeated = isinstance(prompt, str) and any(turn["role"] == "user" for turn in chosen)
            prompt = [] if is_repeated else self._turns(prompt, "user")
        return prompt or _shared_start(chosen, rejected), (prompt + chosen, prompt + rejected)

    def _earlier_turns(self, record: dict[str, Any]) -> Conversation:
        """Return the turns in the `system` and `history` columns, which LLaMA-Factory puts first."""
        turns = self._turns(record.get("system") or [], "system")
        for exchange in record["history"] if isinstance(record.get("history"), list) else ():
            match exchange:
                case [str(question), str(answer)]:
                    turns += alpaca_turns(question, None, answer)
                case _:
                    raise BadRecord("has a history that is not pairs of strings", "Write it as [[question, answer]].")
        return turns

    def _turns(self, value: Any, role: str = "user") -> Conversation:
        """Return a list of messages, a single message, or a string that `role` says, as a conversation."""
        if not value:
            return []
        given = [{"role": role, "content": value}] if isinstance(value, str) else value
        roles = ROLE_BY_SHAREGPT_SPEAKER if self.renames_speakers else {}
        turns = [
            normalise_turn(_without_nulls(turn), roles) for turn in (given if isinstance(given, list) else [given])
        ]
        if not is_conversation(turns) or not all("content" in turn or "tool_calls" in turn for turn in turns):
            remedy = "Give each message a role and a content, or ShareGPT's from and value."
            raise BadRecord("has a message that lacks its role or its content", remedy)
        if not all(isinstance(turn.get("content"), str | None) for turn in turns):
            remedy = "Only text can be counted. For images or audio, give a length that includes their tokens instead."
            raise BadRecord("has a message whose content is not text", remedy)
        return turns


def _as_fields(value: Any) -> dict[str, Any]:
    match value:
        case dict():
            return value
        case str() | None:
            return {"text": value}
        case list():
            return {"messages": value}
    raise BadRecord("is a bare value, and not a record", _COLUMNS_REMEDY)


def _is_blank(value: Any) -> bool:
    match value:
        case str():
            return not value.strip()
        case list():
            return all(map(_is_blank, value))
        case {"content": content} | {"value": content}:
            return _is_blank(content) and not value.get("tool_calls")
    return value is None


def _parsed(name: str, value: Any) -> Any:
    if name not in _JSON_COLUMNS or not isinstance(value, str):
        return value
    try:
        return json.loads(value) if value.strip() else None
    except (ValueError, RecursionError) as error:
        if name in ("labels", "history"):  # These names are also common for columns that a trainer ignores.
            return value
        raise BadRecord(f"has a string in {name} that is not JSON", "Write that value as JSON.") from error


def _without_nulls(turn: Any) -> Any:
    """Drop the nulls that Parquet gives a message for the fields that only other messages have."""
    if not isinstance(turn, dict):
        return turn
    if isinstance(pieces := turn.get("content"), list):
        turn = turn | {"content": [_without_nulls(piece) for piece in pieces]}
    return {key: value for key, value in turn.items() if value is not None or key == "content"}


def _shared_start(chosen: Any, rejected: Any) -> Any:
    """Return the common prefix of `chosen` and `rejected`, to serve as the prompt of a pair that has none.

    The prefix always stops before the last character or turn of the shorter answer.
    """
    shortest = min(len(chosen), len(rejected))
    end = next((index for index in range(shortest) if chosen[index] != rejected[index]), max(shortest - 1, 0))
    return chosen[:end].removesuffix(" ") if isinstance(chosen, str) else chosen[:end]


def _names(record: dict[str, Any]) -> str:
    return abbreviated_list([repr(name[:40]) for name in record], 12)


def _not_understood(record: dict[str, Any]) -> BadRecord:
    if layout := next((each for each in _LAYOUTS if record.keys() >= set(each)), None):
        remedy = "Give text as a string, messages as a list of objects, and input_ids as a list of whole numbers."
        return BadRecord(f"has the wrong kind of value in {' or '.join(layout)}", remedy)
    return BadRecord(f"has the columns {_names(record)}, which do not make an example", _COLUMNS_REMEDY)
