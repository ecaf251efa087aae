"""Finds which of a folder's tokenizer files a loader would read, and what they say."""

import filecmp
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any

from weighbridge.engine.api.errors import WeighbridgeError

from . import vocabularies
from .reading import read_object, read_text
from .tokenizer_json import read_tokenizer_json
from .tokens import Tokens, text_of
from .vocabularies import MERGES_FILE, Vocabulary

CHAT_TEMPLATE_FILE = "chat_template.jinja"
PROCESSOR_TEMPLATE_FILE = "chat_template.json"
GENERATION_CONFIG = "generation_config.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
LEGACY_FILES = _SPECIAL_TOKENS, _ADDED_TOKENS = "special_tokens_map.json", "added_tokens.json"
VOCABULARY_READERS: dict[str, Callable[[Path], Vocabulary]] = {
    "tokenizer.json": read_tokenizer_json,
    "tekken.json": vocabularies.read_tekken,
    "tokenizer.model": vocabularies.read_model,
    "vocab.json": vocabularies.read_vocab_json,
    "vocab.txt": vocabularies.read_vocab_txt,
    **dict.fromkeys(
        ("spiece.model", "sentencepiece*.model", "spm*.model", "tiktoken.model", "tokenizer.model.v*", "*.tiktoken"),
        vocabularies.read_model,
    ),
}
"""The reader for each pattern of file name, in the order in which transformers prefers the files."""


class TokenizerFiles:
    """The tokenizer files in one folder. Unless a method says that it raises, a damaged file is treated as empty."""

    def __init__(self, folder: Path, paths: dict[str, Path] | None = None) -> None:
        """`paths` has the files by name, if they are not simply those in the folder."""
        self.folder, self.paths = folder, paths or {}
        with suppress(OSError):
            if paths is None:
                self.paths = {path.name: path for path in sorted(folder.iterdir()) if not path.name.startswith(".")}

    def read_json(self, name: str) -> dict[str, Any]:
        """Return the object in one of the folder's JSON files, or an empty dict if the file cannot be read."""
        with suppress(WeighbridgeError, KeyError):
            return read_object(self.paths[name])
        return {}

    @cached_property
    def config(self) -> dict[str, Any]:
        """Return tokenizer_config.json, overridden by special_tokens_map.json if transformers reads that."""
        config = self.read_json(TOKENIZER_CONFIG)
        return config if "added_tokens_decoder" in config else config | self.read_json(_SPECIAL_TOKENS)

    @property
    def reads_legacy_files(self) -> bool:
        return "added_tokens_decoder" not in self.config

    @property
    def has_custom_code(self) -> bool:
        auto_map = self.config.get("auto_map")
        return isinstance(auto_map, list) or (isinstance(auto_map, dict) and "AutoTokenizer" in auto_map)

    @cached_property
    def vocabulary_files(self) -> dict[str, Callable[[Path], Vocabulary]]:
        """Map each vocabulary's file name to its reader. A loader reads the first that is a file."""
        readers = VOCABULARY_READERS.items()
        found = [(name, reader) for pattern, reader in readers for name in self.paths if fnmatch(name, pattern)]
        return dict(sorted(found, key=lambda each: not os.path.isfile(self.paths[each[0]])))  # noqa: PTH113

    @property
    def has_vocabulary(self) -> bool:
        return bool(self.vocabulary_files)

    def has_same_tokenizer_json(self, other: "TokenizerFiles") -> bool:
        """Return whether both folders have byte-identical tokenizer.json files, which is faster than parsing them."""
        with suppress(OSError):
            return filecmp.cmp(self.folder / "tokenizer.json", other.folder / "tokenizer.json", shallow=False)
        return False

    @cached_property
    def vocabulary(self) -> Vocabulary | WeighbridgeError | ImportError | None:
        """Return the vocabulary that a loader would read, why it cannot be read, or None if there is none."""
        for name, read in self.vocabulary_files.items():
            try:
                vocabulary = read(self.paths[name])
                if name == "vocab.json":
                    vocabularies.require_merges(vocabulary, self.paths[name].with_name(MERGES_FILE))
            except (WeighbridgeError, ImportError) as error:
                return error
            return vocabulary
        return None

    @cached_property
    def tokens(self) -> Tokens | None:
        """Return the tokens of the loaded tokenizer, or None if they cannot be known."""
        if not (isinstance(self.vocabulary, Vocabulary) and self.vocabulary.ids):
            return None
        named = [] if self.has_custom_code else [*self.special_tokens.values(), *self.extra_special_tokens]
        return Tokens.as_loaded(self.vocabulary, self._added_by_config(), named)

    def _added_by_config(self) -> Iterator[dict[str, Any]]:
        if self.reads_legacy_files:
            ids = self.read_json(_ADDED_TOKENS).items()
            yield from ({"id": token_id, "content": token} for token, token_id in ids if type(token_id) is int)
        elif isinstance(entries := self.config["added_tokens_decoder"], dict):
            for key, entry in entries.items():
                if key.isdecimal() and len(key) < 20 and isinstance(entry, dict) and text_of(entry):
                    yield entry | {"id": int(key)}

    @cached_property
    def special_tokens(self) -> dict[str, str]:
        """Map each role, such as `eos_token` or `image_token`, to its token."""
        extra = self.config.get("extra_special_tokens")
        fields = self.config | extra if isinstance(extra, dict) else self.config
        return {key: text for key, value in fields.items() if key.endswith("_token") and (text := text_of(value))}

    @property
    def extra_special_tokens(self) -> list[str]:
        """List the special tokens that the config declares without a role."""
        extra = self.config.get("extra_special_tokens") or self.config.get("additional_special_tokens")
        return list(filter(None, map(text_of, extra))) if isinstance(extra, list) else []

    @property
    def eos_token(self) -> str | None:
        return self.special_tokens.get("eos_token")

    @property
    def chat_template_file(self) -> str:
        """Return the name of the file that the chat template is read from."""
        if CHAT_TEMPLATE_FILE in self.paths:
            return CHAT_TEMPLATE_FILE
        is_processors = PROCESSOR_TEMPLATE_FILE in self.paths and not self.config.get("chat_template")
        return PROCESSOR_TEMPLATE_FILE if is_processors else TOKENIZER_CONFIG

    @cached_property
    def chat_template(self) -> str | None:
        """Return the default chat template: the tokenizer's, or else the processor's."""
        if self.chat_template_file == CHAT_TEMPLATE_FILE:
            with suppress(WeighbridgeError):
                return read_text(self.paths[CHAT_TEMPLATE_FILE])
            return None
        template = self.config.get("chat_template") or self.read_json(PROCESSOR_TEMPLATE_FILE).get("chat_template")
        if isinstance(template, list):
            template = {str(each.get("name")): each.get("template") for each in template if isinstance(each, dict)}
        template = template.get("default") if isinstance(template, dict) else template
        return template if isinstance(template, str) else None

    @property
    def normalised_chat_template(self) -> str | None:
        """Return the chat template for comparison, ignoring line endings and outer whitespace, which editors change."""
        return self.chat_template and self.chat_template.replace("\r\n", "\n").strip()
