"""Reads a vocabulary from each kind of file that can hold one, other than tokenizer.json."""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weighbridge.engine.api.errors import ShardTruncated
from weighbridge.engine.util.units import plural

from .reading import BadTokenizer, read_bytes, read_object, read_text

MERGES_FILE = "merges.txt"
_TIKTOKEN_LINE = re.compile(rb"([A-Za-z0-9+/]*=*) ([0-9]{1,9})")
_SPACE = "Ġ"  # As byte-level BPE spells it.
_MERGED_WORD = re.compile(rf"{_SPACE}.+|..+</w>")  # A word is marked by its leading space, or in CLIP by its end.


@dataclass(frozen=True)
class Vocabulary:
    """The tokens in one file. `added` has the entries of those that are matched whole, before the text is split.

    If not `is_exact`, the tokenizer's class may add tokens and shift ids, so the ids in its config take precedence.
    """

    file: str
    ids: Mapping[str, int]
    added: tuple[dict[str, Any], ...] = ()
    is_exact: bool = True
    inserted_ids: tuple[int, ...] = ()
    """The ids that are put around every text. They are stored as numbers, which the vocabulary may contradict."""


def require_ids(ids: Any, path: Path) -> dict[str, int]:
    """Return `ids` if it maps tokens to ids, and raise otherwise."""
    if not (isinstance(ids, dict) and set(map(type, ids.values())) <= {int} and min(ids.values(), default=0) >= 0):
        raise BadTokenizer(f"{path.name} does not map each token to a whole number.", file=path)
    return ids


def read_vocab_json(path: Path) -> Vocabulary:
    ids = read_object(path)
    if ids and all(isinstance(each, dict) for each in ids.values()):  # A speech model's, with one for each language.
        return Vocabulary(path.name, {}, is_exact=False)
    return Vocabulary(path.name, require_ids(ids, path))


def require_merges(vocabulary: Vocabulary, path: Path) -> None:
    """If the vocabulary is for byte-level BPE, raise unless `path` has the merges that produce its words.

    A file that is cut at the end of a line loads without complaint, and splits text into other tokens.
    """
    if _SPACE not in vocabulary.ids or not (words := set(filter(_MERGED_WORD.fullmatch, vocabulary.ids))):
        return
    if not path.is_symlink() and not path.exists():
        raise BadTokenizer(f"{path.name} is missing, and {vocabulary.file} cannot be used without it.", file=path)
    lines = [line for line in read_text(path).split("\n") if line and not line.startswith("#version")]
    require_known_merges([line.split(" ")[:2] for line in lines], vocabulary.ids, path)
    unreachable = words.difference("".join(line.split(" ")[:2]) for line in lines)
    if len(unreachable) > len(words) / 100:  # A few words are added to a vocabulary by hand.
        message = f"{path.name} is cut short: no merge produces {plural(len(unreachable), 'word')} of the vocabulary."
        raise ShardTruncated(message, file=path)


def require_known_merges(merges: list[Any], ids: Mapping[str, int], path: Path) -> None:
    """Raise unless each merge is a pair of tokens from the vocabulary."""
    for merge in merges:
        pair = merge.split(" ") if isinstance(merge, str) else merge
        if not (isinstance(pair, list) and len(pair) == 2 and all(type(each) is str and each in ids for each in pair)):
            message = f"{path.name} has the merge {str(merge)[:80]}, which is not two tokens of the vocabulary."
            raise BadTokenizer(message, file=path)


def read_vocab_txt(path: Path) -> Vocabulary:
    lines = read_text(path).removesuffix("\n").split("\n")
    return Vocabulary(path.name, {token: token_id for token_id, token in enumerate(lines)})


def read_tekken(path: Path) -> Vocabulary:
    """Read Mistral's format, in which the special tokens come first and the rest are named by their bytes in base64."""
    contents = read_object(path)
    try:
        size, offset = (contents["config"][key] for key in ("default_vocab_size", "default_num_special_tokens"))
        ids = {entry["token_bytes"]: entry["rank"] + offset for entry in contents["vocab"][: size - offset]}
        special = {str(entry["token_str"]): entry["rank"] for entry in contents.get("special_tokens") or ()}
    except (KeyError, TypeError) as error:
        raise BadTokenizer(f"{path.name} lacks the config or the vocabulary of Tekken.", file=path) from error
    return Vocabulary(path.name, require_ids(ids | special, path), _as_special(special), is_exact=False)


def read_model(path: Path) -> Vocabulary:
    """Read a SentencePiece model or tiktoken's ranks, both of which are published as tokenizer.model."""
    raw = read_bytes(path)
    if path.suffix == ".tiktoken" or _TIKTOKEN_LINE.match(raw):
        return _from_tiktoken(raw, path)
    import sentencepiece

    try:
        model = sentencepiece.SentencePieceProcessor(model_proto=raw)
        ids = {piece: token_id for token_id, piece in enumerate(model.id_to_piece(list(range(len(model)))))}
    except (RuntimeError, OSError, ValueError) as error:
        raise BadTokenizer(f"{path.name} is cut short, or is not a SentencePiece model.", file=path) from error
    markers = {piece: token_id for piece, token_id in ids.items() if piece[0] + piece[-1] in ("<>", "[]")}
    special = {piece: token_id for piece, token_id in markers.items() if not model.is_byte(token_id)}
    return Vocabulary(path.name, ids, _as_special(special), is_exact=False)


def _from_tiktoken(raw: bytes, path: Path) -> Vocabulary:
    ids: dict[str, int] = {}
    for number, line in enumerate(raw.strip().splitlines(), 1):
        with suppress(ValueError):
            if match := _TIKTOKEN_LINE.fullmatch(line):
                ids[base64.b64decode(match[1]).decode("latin-1")] = int(match[2])
                continue
        if line:
            raise BadTokenizer(f"Line {number:,} of {path.name} is not a token in base64 and its rank.", file=path)
    return Vocabulary(path.name, ids, is_exact=False)


def _as_special(ids: Mapping[str, int]) -> tuple[dict[str, Any], ...]:
    return tuple({"id": token_id, "content": token, "special": True} for token, token_id in ids.items())
