"""The tokens of a loaded tokenizer: its vocabulary, and those that its other files add."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .vocabularies import Vocabulary


def text_of(token: Any) -> str | None:
    """Return the text of a token in a config, where it is a string or an object with `content`."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) and text else None


class AddedToken(NamedTuple):
    """A token that is matched whole, before the text is split."""

    text: str
    id: int
    is_special: bool


@dataclass(frozen=True)
class Tokens:
    """`ids` has every token, the added ones included. `size` is the number of embedding rows that they need."""

    ids: Mapping[str, int]
    added: Mapping[str, AddedToken]
    size: int
    is_exact: bool
    """False if the tokenizer's class may have further tokens, so that a token's absence here proves nothing."""

    @classmethod
    def as_loaded(cls, vocabulary: Vocabulary, added: Iterable[dict[str, Any]], named: Iterable[str]) -> "Tokens":
        """Add tokens to the vocabulary as transformers does: a new one gets the next id, whatever its file states.

        `added` are the entries in the tokenizer's config, and `named` the special tokens that it names.
        """
        ids, named = dict(vocabulary.ids), list(named)
        size = max(ids.values()) + 1
        entries = [
            *vocabulary.added,
            *sorted(added, key=lambda entry: entry["id"]),
            *({"content": text, "special": True} for text in named),
        ]
        tokens = {}
        for entry in entries:
            if not (text := entry["content"]):
                continue
            if not vocabulary.is_exact and entry.get("id", -1) >= 0:
                ids[text] = entry["id"]
            token_id = ids.setdefault(text, size)
            size = max(size, token_id + 1)
            tokens[text] = AddedToken(text, token_id, bool(entry.get("special")))
        return cls(ids, tokens, size, vocabulary.is_exact)

    def added_in(self, text: str) -> list[AddedToken]:
        """List the added tokens that `text` is split into, in order. Runs of whitespace are left out."""
        present = sorted((each for each in self.added if each in text and each.strip()), key=len, reverse=True)
        return [self.added[each] for each in re.findall("|".join(map(re.escape, present)), text)] if present else []

    def describe(self, token_id: int) -> str:
        """Return an id for a message, with its token if that is an added one."""
        text = next((each.text for each in self.added.values() if each.id == token_id), None)
        return f"{text} (id {token_id})" if text else f"id {token_id}"
