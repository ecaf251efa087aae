"""Reads tokenizer.json, which may be tens of megabytes, in a fraction of the time that loading it takes."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from weighbridge.engine.runtime.helper_processes import short_message

from .reading import BadTokenizer, parse_object, read_bytes, read_text
from .vocabularies import Vocabulary, require_ids, require_known_merges

_MERGES_START = b'\n    "merges": [\n'
_NEXT_MERGE = re.compile(rb',\n {6}["\[]')  # A JSON string has no line break, so this matches only between merges.
_KEPT_MERGES_BYTES = 1 << 18
_EMPTY_MODEL = {"type": "WordLevel", "vocab": {}, "unk_token": ""}


def read_tokenizer_json(path: Path) -> Vocabulary:
    """Read the vocabulary and the added tokens. Raise if the tokenizers library would refuse the file."""
    contents = _parse_without_most_merges(path) or parse_object(read_text(path), path)
    model, added = contents.get("model"), contents.get("added_tokens", [])
    if not (isinstance(model, dict) and isinstance(vocabulary := model.get("vocab"), dict | list)):
        raise BadTokenizer(f"{path.name} holds no vocabulary.", file=path)
    if isinstance(vocabulary, list):  # A Unigram model stores a list of [piece, score].
        try:
            vocabulary = {piece + "": token_id for token_id, (piece, _) in enumerate(vocabulary)}
        except (TypeError, ValueError) as error:
            raise BadTokenizer(f"{path.name} does not give each token a score.", file=path) from error
    ids = require_ids(vocabulary, path)
    if isinstance(merges := model.get("merges"), list):
        require_known_merges(merges, ids, path)
    inserted_ids = _encode_empty_text(contents | {"model": _EMPTY_MODEL, "added_tokens": []}, path)
    if not (isinstance(added, list) and all(map(_is_added_token, added))):
        raise BadTokenizer(f"{path.name} has an added token without its id or its text.", file=path)
    return Vocabulary(path.name, ids, tuple(added), inserted_ids=inserted_ids)


def _parse_without_most_merges(path: Path) -> dict[str, Any] | None:
    """Parse the file with only the first and the last of its merges, which are most of its bytes.

    Return None if it is not laid out as the tokenizers library writes it, or is damaged.
    """
    raw = read_bytes(path)
    if (start := raw.find(_MERGES_START)) < 0 or b"\0" in raw:
        return None
    first = _NEXT_MERGE.search(raw, start + _KEPT_MERGES_BYTES)
    last = _NEXT_MERGE.search(raw, max(len(raw) - _KEPT_MERGES_BYTES, start + _KEPT_MERGES_BYTES))
    if not (first and last) or raw.find(b"\n    ]", start, last.start()) >= 0:
        return None
    raw = raw[: first.start()] + raw[last.start() :]
    with suppress(ValueError, RecursionError):
        if isinstance(contents := json.loads(raw), dict):
            return contents
    return None


def _is_added_token(entry: Any) -> bool:
    return isinstance(entry, dict) and type(entry.get("id")) is int and isinstance(entry.get("content"), str)


def _encode_empty_text(contents: dict[str, Any], path: Path) -> tuple[int, ...]:
    """Have the tokenizers library build the steps around the vocabulary, and return the ids that they insert."""
    import tokenizers

    try:
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(contents))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tuple(tokenizer.encode([], is_pretokenized=True).ids)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in Rust is not an `Exception`.
        cause = short_message(error).partition(" at line ")[0]
        message = f"tokenizers {tokenizers.__version__} refuses {path.name}: {cause}."
        remedy = f"If a newer version saved it, update tokenizers. Otherwise {BadTokenizer.remedy.lower()}"
        raise BadTokenizer(message, file=path, remedy=remedy) from error
