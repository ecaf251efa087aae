"""What a folder's tokenizer files say, without loading the tokenizer."""

import filecmp
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.json_files import decode, read_object

VOCABULARIES = ("tokenizer.json", "vocab.json", "tokenizer.model", "vocab.txt", "spiece.model", "tekken.json")
TEMPLATE = "chat_template.jinja"


def _table(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


class TokenizerFiles:
    """A file that is absent or damaged says nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, name: str) -> dict[str, Any]:
        with suppress(WeighbridgeError):
            return read_object(self.folder / name, [])
        return {}

    @property
    def has_vocabulary(self) -> bool:
        return any((self.folder / name).is_file() for name in VOCABULARIES)

    def has_same_vocabulary_file(self, other: "TokenizerFiles") -> bool:
        with suppress(OSError):
            return filecmp.cmp(self.folder / VOCABULARIES[0], other.folder / VOCABULARIES[0], shallow=False)
        return False

    @cached_property
    def _config(self) -> dict[str, Any]:
        return self.read("tokenizer_config.json")

    @cached_property
    def ids(self) -> dict[str, int]:
        whole = self.read("tokenizer.json")
        with suppress(TypeError, KeyError, IndexError, ValueError):
            vocabulary = _table(whole.get("model")).get("vocab") or self.read("vocab.json")
            if isinstance(vocabulary, list):  # Unigram's pieces and scores.
                vocabulary = {entry[0]: number for number, entry in enumerate(vocabulary)}
            added = {entry["content"]: entry["id"] for entry in whole.get("added_tokens") or ()}
            return dict(vocabulary | (added or self.read("added_tokens.json"))) if vocabulary else {}
        return {}

    def id_of(self, token: str) -> int | None:
        listed = _table(self._config.get("added_tokens_decoder")).items()
        found = (int(key) for key, entry in listed if _table(entry).get("content") == token and key.isdecimal())
        number = next(found, None)
        return self.ids.get(token) if number is None else number

    @cached_property
    def end_of_text(self) -> str | None:
        token = self._config.get("eos_token") or self.read("special_tokens_map.json").get("eos_token")
        token = _table(token).get("content", token)
        return token if isinstance(token, str) else None

    @property
    def template_file(self) -> str:
        return TEMPLATE if (self.folder / TEMPLATE).is_file() else "tokenizer_config.json"

    @property
    def chat_template(self) -> str | None:
        """As far as it matters: editors change line endings, and add a last one."""
        return self.raw_template and self.raw_template.replace("\r\n", "\n").strip()

    @cached_property
    def raw_template(self) -> str | None:
        template = self._config.get("chat_template")
        if isinstance(template, list):
            template = next(
                (_table(each).get("template") for each in template if _table(each).get("name") == "default"), None
            )
        with suppress(OSError):
            if (path := self.folder / TEMPLATE).is_file() and path.stat().st_size < limits.HEADER_BYTES:
                template = decode(path.read_bytes())[0]
        return template if isinstance(template, str) else None
