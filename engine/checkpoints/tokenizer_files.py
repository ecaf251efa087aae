"""Reads the vocabulary, EOS token and chat template from a folder's tokenizer files, without transformers."""

import filecmp
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.json_files import decode_text, read_json_object

CHAT_TEMPLATE_FILE = "chat_template.jinja"
_VOCABULARY_FILES = ("tokenizer.json", "vocab.json", "tokenizer.model", "vocab.txt", "spiece.model", "tekken.json")


def _dict_or_empty(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


class TokenizerFiles:
    """The tokenizer files in one folder. A file that is absent or damaged is treated as empty."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read_json(self, name: str) -> dict[str, Any]:
        """Return the object in one of the folder's JSON files, or an empty dict if the file cannot be read."""
        with suppress(WeighbridgeError):
            return read_json_object(self.folder / name, [])
        return {}

    @property
    def has_vocabulary(self) -> bool:
        return any((self.folder / name).is_file() for name in _VOCABULARY_FILES)

    def has_same_tokenizer_json(self, other: "TokenizerFiles") -> bool:
        """Return whether both folders have byte-identical tokenizer.json files, which is faster than parsing them."""
        with suppress(OSError):
            return filecmp.cmp(self.folder / "tokenizer.json", other.folder / "tokenizer.json", shallow=False)
        return False

    @cached_property
    def _config(self) -> dict[str, Any]:
        return self.read_json("tokenizer_config.json")

    @cached_property
    def token_ids(self) -> dict[str, int]:
        """Map every token, added ones included, to its id. The map is empty if no JSON file holds a vocabulary."""
        tokenizer = self.read_json("tokenizer.json")
        with suppress(TypeError, KeyError, IndexError, ValueError):
            vocabulary = _dict_or_empty(tokenizer.get("model")).get("vocab") or self.read_json("vocab.json")
            if isinstance(vocabulary, list):  # A Unigram model stores a list of [piece, score].
                vocabulary = {entry[0]: token_id for token_id, entry in enumerate(vocabulary)}
            added = {entry["content"]: entry["id"] for entry in tokenizer.get("added_tokens") or ()}
            return dict(vocabulary | (added or self.read_json("added_tokens.json"))) if vocabulary else {}
        return {}

    def id_of(self, token: str) -> int | None:
        """Return a token's id, from the config's added tokens or else from the vocabulary."""
        for key, entry in _dict_or_empty(self._config.get("added_tokens_decoder")).items():
            if _dict_or_empty(entry).get("content") == token and key.isdecimal():
                return int(key)
        return self.token_ids.get(token)

    @cached_property
    def eos_token(self) -> str | None:
        token = self._config.get("eos_token") or self.read_json("special_tokens_map.json").get("eos_token")
        token = _dict_or_empty(token).get("content", token)
        return token if isinstance(token, str) else None

    @property
    def chat_template_file(self) -> str:
        """Return the name of the file that the chat template is read from."""
        return CHAT_TEMPLATE_FILE if (self.folder / CHAT_TEMPLATE_FILE).is_file() else "tokenizer_config.json"

    @cached_property
    def chat_template(self) -> str | None:
        """Return the default chat template, exactly as it is stored."""
        template = self._config.get("chat_template")
        if isinstance(template, list):
            named = map(_dict_or_empty, template)
            template = next((each.get("template") for each in named if each.get("name") == "default"), None)
        with suppress(OSError):
            if (path := self.folder / CHAT_TEMPLATE_FILE).is_file() and path.stat().st_size < limits.MAX_HEADER_BYTES:
                template = decode_text(path.read_bytes())[0]
        return template if isinstance(template, str) else None

    @property
    def normalised_chat_template(self) -> str | None:
        """Return the chat template for comparison, ignoring line endings and outer whitespace, which editors change."""
        return self.chat_template and self.chat_template.replace("\r\n", "\n").strip()
