"""Reads what is to be scored: plain text, or JSON with a text or a conversation in each record."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..checkpoints import limits
from ..checkpoints.json_files import NOT_UNICODE, decode
from ..errors import BadJson, BadRequest, reading
from ..findings import Finding

Conversation = list[dict[str, Any]]
Example = str | Conversation
_SHAREGPT = {"human": "user", "gpt": "assistant"}
_FORMS = 'Give each record "text", "messages", or "prompt" and "completion".'


def read_examples(path: Path) -> tuple[Iterator[Example], list[Finding]]:
    if path.suffix.lower() in (".csv", ".tsv"):
        raise BadRequest(f"{path.name} is a table.", file=path, remedy=f"Export it as JSONL. {_FORMS}")
    with reading(path):
        if (size_bytes := path.stat().st_size) > limits.HEADER_BYTES:
            message = f"{path.name} has {size_bytes:,} bytes, past the limit of {limits.HEADER_BYTES:,}."
            raise BadRequest(message, file=path, remedy="Give a sample of it: a few hundred lines are plenty.")
        if not path.is_file():
            raise BadRequest(f"{path} is not a file.", file=path, remedy="Give a text or a JSONL file.")
        text, doubts = _decoded(path.read_bytes(), path.name)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise BadRequest(f"{path.name} is not text.", file=path, remedy="Export it as text or as JSONL.")
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or _is_record(text.lstrip().partition("\n")[0]):
        return (_example(path, where, record) for where, record in _records(path, text)), doubts
    return iter([text] if text.strip() else []), doubts


def _decoded(raw: bytes, name: str) -> tuple[str, list[Finding]]:
    text, encoding = decode(raw)
    if encoding != NOT_UNICODE:
        return text, []
    mended = raw.decode(errors="replace")
    is_utf_8 = 2 * mended.count("\ufffd") < sum(not character.isascii() for character in mended)
    how = "with its bad bytes replaced" if is_utf_8 else "as Windows-1252"
    message, remedy = f"{name} is not valid UTF-8, and was read {how}.", "If it is neither, save it as UTF-8."
    return mended if is_utf_8 else text, [Finding("note", "text-encoding", name, message, remedy)]


def _is_record(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _records(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        if path.suffix.lower() == ".json" and not _is_record(text.lstrip().partition("\n")[0]):
            raise BadJson(f"{path.name} is not valid JSON: {error}.", file=path, remedy="Correct it.") from error
    else:
        is_list = isinstance(whole, list) and not _is_conversation(whole)
        yield from ((f"Record {n}", each) for n, each in enumerate(whole if is_list else [whole], 1))
        return
    for number, line in enumerate(text.split("\n"), 1):  # Not `splitlines`, which also cuts inside a JSON string.
        try:
            yield from [(f"Line {number}", json.loads(line))] if line.strip() else ()
        except (ValueError, RecursionError) as error:
            remedy = "Put one whole JSON object on each line."
            raise BadJson(f"Line {number} of {path.name} is not JSON: {error}.", file=path, remedy=remedy) from error


def _is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) and "role" in each for each in value)


def _example(path: Path, where: str, record: Any) -> Example:
    match record:
        case {"messages": turns} | {"conversations": turns} if isinstance(turns, list) and turns:
            turns = [_turn(each) for each in turns]
            if _is_conversation(turns):
                return turns
        case {"text": str(text)} | str(text):
            return _whole(text)
        case {"prompt": str(prompt), "completion": str(completion)}:
            return _whole(prompt + completion)
        case {"instruction": str(asked), "output": str(answer)}:  # Alpaca's.
            asked += f"\n\n{record['input']}" if record.get("input") else ""
            return [_turn({"role": role, "content": said}) for role, said in (("user", asked), ("assistant", answer))]
        case {"prompt": list(prompt), "completion": list(completion)} if _is_conversation(prompt + completion):
            return prompt + completion
        case list(turns) if _is_conversation(turns):
            return turns
    raise BadJson(f"{where} of {path.name} holds nothing to score.", file=path, remedy=_FORMS)


def _turn(turn: Any) -> Any:
    match turn:
        case {"from": str(speaker), "value": content}:
            return _turn({"role": _SHAREGPT.get(speaker, speaker), "content": content})
        case {"content": str(content)}:
            return turn | {"content": _whole(content)}
        case {"content": list(parts)} if all(isinstance(part, dict) and "text" in part for part in parts):
            return _turn(turn | {"content": "".join(str(part["text"]) for part in parts)})
    return turn


def _whole(text: str) -> str:
    """JSON can hold half an emoji, which no tokenizer takes."""
    return text.encode(errors="replace").decode()
