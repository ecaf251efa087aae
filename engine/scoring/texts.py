"""Reads what is to be scored: plain text, or JSON with a text or a conversation in each record."""

import codecs
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadJson, BadRequest, reading
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.util.units import plural

Conversation = list[dict[str, Any]]
Example = str | Conversation
_SHAREGPT = {"human": "user", "gpt": "assistant"}
_FORMS = 'Give each record "text", "messages", or "prompt" and "completion".'

# What editors really save. Among all that chardet knows, it would take short Western texts for Baltic ones.
_USUAL_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "cp866", "koi8-r"),
    *("gb18030", "big5", "cp932", "euc-jp", "iso2022-jp", "cp949"),
)
_MAX_BAD_SHARE = 0.01
_NAME_THE_ENCODING = "Give its encoding with --encoding, such as utf-8, cp1251 or shift_jis."


def read_examples(path: Path, encoding: str | None = None) -> tuple[Iterator[Example], list[Finding]]:
    """Return the file's examples, and any doubts about its encoding, which is detected unless it is given."""
    if path.suffix.lower() in (".csv", ".tsv"):
        raise BadRequest(f"{path.name} is a table.", file=path, remedy=f"Export it as JSONL. {_FORMS}")
    with reading(path):
        if (size_bytes := path.stat().st_size) > limits.HEADER_BYTES:
            message = f"{path.name} has {size_bytes:,} bytes, past the limit of {limits.HEADER_BYTES:,}."
            raise BadRequest(message, file=path, remedy="Give a sample of it: a few hundred lines are plenty.")
        if not path.is_file():
            raise BadRequest(f"{path} is not a file.", file=path, remedy="Give a text or a JSONL file.")
        text, doubts = _decoded(path.read_bytes(), path, encoding)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise BadRequest(
            f"{path.name} is not text.", file=path, remedy=f"Export it as text or as JSONL. {_NAME_THE_ENCODING}"
        )
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or _is_record(text.lstrip().partition("\n")[0]):
        return (_example(path, where, record) for where, record in _records(path, text)), doubts
    return iter([text] if text.strip() else []), doubts


def _decoded(raw: bytes, path: Path, given: str | None) -> tuple[str, list[Finding]]:
    encoding = given or _detected_encoding(raw)
    try:
        text, name = raw.decode(encoding, errors="replace"), codecs.lookup(encoding).name
    except (LookupError, UnicodeError) as error:
        raise BadRequest(f"{encoding!r} is not a text encoding.", file=path, remedy=_NAME_THE_ENCODING) from error
    if bad_count := text.count("\ufffd") - raw.decode(encoding, errors="ignore").count("\ufffd"):
        message = f"{path.name} is not valid {name} in {plural(bad_count, 'place')}"
        if bad_count > max(len(text) * _MAX_BAD_SHARE, 1):
            raise BadRequest(f"{message}, so it has another encoding.", file=path, remedy=_NAME_THE_ENCODING)
        message += ", where a replacement character was scored."
    elif given or name.startswith(("utf", "ascii")):
        return text, []
    else:
        message = f"{path.name} is not valid UTF-8, and was read as {name}."
    return text, [Finding("note", Code.TEXT_ENCODING, path.name, message, f"Is that wrong? {_NAME_THE_ENCODING}")]


def _detected_encoding(raw: bytes) -> str:
    import chardet

    return chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=_USUAL_ENCODINGS)["encoding"] or "utf-8"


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
