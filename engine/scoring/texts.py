"""Reads the examples to score from a file: plain text, or JSON with a text or a conversation in each record."""

import codecs
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadJson, BadRequest, reporting_read_errors
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.datasets.conversations import (
    Conversation,
    alpaca_turns,
    is_conversation,
    normalise_turn,
    replace_lone_surrogates,
)
from weighbridge.engine.datasets.decoding import detect_encoding
from weighbridge.engine.util.units import plural

Example = str | Conversation
_RECORD_REMEDY = 'Give each record a "text" field, a "messages" field, or "prompt" and "completion" fields.'
_MAX_UNDECODABLE_SHARE = 0.01
_ENCODING_REMEDY = "Give the file's encoding with --encoding, such as utf-8, cp1251 or shift_jis."


def read_examples(path: Path, encoding: str | None = None) -> tuple[Iterator[Example], list[Finding]]:
    """Return the file's examples, and any notes about its encoding, which is detected unless it is given."""
    if path.suffix.lower() in (".csv", ".tsv"):
        message = f"{path.name} is a table, and only plain text, JSON and JSONL files can be scored."
        raise BadRequest(message, file=path, remedy=f"Export it as JSONL. {_RECORD_REMEDY}")
    with reporting_read_errors(path):
        if (size_bytes := path.stat().st_size) > limits.MAX_HEADER_BYTES:
            message = f"{path.name} has {size_bytes:,} bytes, which is over the limit of {limits.MAX_HEADER_BYTES:,}."
            raise BadRequest(message, file=path, remedy="Give a sample of the file: a few hundred lines are enough.")
        if not path.is_file():
            raise BadRequest(f"{path} is not a file.", file=path, remedy="Give a text file or a JSONL file.")
        text, notes = _decode(path.read_bytes(), path, encoding)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        message = f"{path.name} is not text: it contains NUL bytes."
        raise BadRequest(message, file=path, remedy=f"Export it as text or as JSONL. {_ENCODING_REMEDY}")
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or _starts_with_json_line(text):
        return (_to_example(path, location, record) for location, record in _json_records(path, text)), notes
    return iter([text] if text.strip() else []), notes


def _decode(raw: bytes, path: Path, given_encoding: str | None) -> tuple[str, list[Finding]]:
    """Decode a file, with a note if a legacy encoding was detected or a few bytes had to be replaced."""
    encoding = given_encoding or detect_encoding(raw, len(raw) + 1)
    try:
        text, name = raw.decode(encoding, errors="replace"), codecs.lookup(encoding).name
    except (LookupError, UnicodeError) as error:
        raise BadRequest(f"{encoding!r} is not a text encoding.", file=path, remedy=_ENCODING_REMEDY) from error
    if undecodable := text.count("\ufffd") - raw.decode(encoding, errors="ignore").count("\ufffd"):
        message = f"{path.name} is not valid {name} in {plural(undecodable, 'place')}"
        if undecodable > max(len(text) * _MAX_UNDECODABLE_SHARE, 1):
            raise BadRequest(f"{message}, so it must have another encoding.", file=path, remedy=_ENCODING_REMEDY)
        message += ", where the replacement character U+FFFD was scored instead."
    elif given_encoding or name.startswith(("utf", "ascii")):
        return text, []
    else:
        message = f"{path.name} is not valid UTF-8, and was read as {name}."
    remedy = f"No action is needed if {name} is right. Otherwise, {_ENCODING_REMEDY.lower()}"
    return text, [Finding("note", Code.TEXT_ENCODING, path.name, message, remedy)]


def _starts_with_json_line(text: str) -> bool:
    try:
        return isinstance(json.loads(text.lstrip().partition("\n")[0]), dict)
    except (ValueError, RecursionError):
        return False


def _json_records(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Yield each record of a JSON or JSONL file, with its location for messages, such as "Line 3"."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if path.suffix.lower() == ".json" and not _starts_with_json_line(text):
            message = f"{path.name} is not valid JSON: {error}."
            raise BadJson(message, file=path, remedy="Correct the JSON syntax at that position.") from error
    else:
        records = document if isinstance(document, list) and not is_conversation(document) else [document]
        yield from ((f"Record {number}", record) for number, record in enumerate(records, 1))
        return
    for number, line in enumerate(text.split("\n"), 1):  # `splitlines` would also split at U+2028 in a JSON string.
        try:
            yield from [(f"Line {number}", json.loads(line))] if line.strip() else ()
        except (ValueError, RecursionError) as error:
            remedy = "Put one whole JSON object on each line."
            raise BadJson(f"Line {number} of {path.name} is not JSON: {error}.", file=path, remedy=remedy) from error


def _to_example(path: Path, location: str, record: Any) -> Example:
    """Convert a record in one of the common dataset formats to a text or a conversation."""
    match record:
        case {"messages": turns} | {"conversations": turns} if isinstance(turns, list) and turns:
            turns = [normalise_turn(turn) for turn in turns]
            if is_conversation(turns):
                return turns
        case {"text": str(text)} | str(text):
            return replace_lone_surrogates(text)
        case {"prompt": str(prompt), "completion": str(completion)}:
            return replace_lone_surrogates(prompt + completion)
        case {"instruction": str(instruction), "output": str(output)}:  # The Alpaca format.
            return alpaca_turns(instruction, record.get("input"), output)
        case {"prompt": list(prompt), "completion": list(completion)} if is_conversation(prompt + completion):
            return prompt + completion
        case list(turns) if is_conversation(turns):
            return turns
    raise BadJson(f"{location} of {path.name} holds nothing to score.", file=path, remedy=_RECORD_REMEDY)
