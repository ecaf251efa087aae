"""Reads the tokenizer and the chat template in a GGUF file's metadata, and finds where llama.cpp stops generating."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from weighbridge.engine.checkpoints.formats.gguf_file import Array

from .files import TokenizerFiles
from .tokens import AddedToken, Tokens

_ID_KEY = re.compile(r"tokenizer\.ggml\.(\w+)_token_id")
_ROLE_NAMES = {"unknown": "unk", "padding": "pad", "seperator": "sep"}  # "seperator" is llama.cpp's spelling.
_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4
_SENTENCEPIECE_DEFAULTS = {"unk_token": 0, "bos_token": 1, "eos_token": 2}
_STOP_ROLES = ("eos_token", "eot_token", "eom_token", "fim_pad_token", "fim_rep_token", "fim_sep_token")
_STOP_NAMES = frozenset(
    """<|eot_id|> <|eom_id|> <|im_end|> <|end|> <|return|> <|call|> <|calls|> <|flush|> <|endoftext|> <|end_of_text|>
    <end_of_turn> <end_of_utterance> </s> <eos> <EOT> _<EOT> [EOT] [EOS] <turn|> <|tool_response> [e~[
    <\uff5cend▁of▁sentence\uff5c> <|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD] <|fim_repo|> <|repo_name|>
    <fim-repo> <REPO> <reponame> <|file_sep|>""".split()  # noqa: SIM905
)
"""llama.cpp stops at a token with one of these names, whatever the metadata says."""
_NO_STOP_BESIDE = (
    ("<|end|>", {"<|return|>", "<|call|>"}),
    ("<|end|>", {"<|calls|>", "<|flush|>"}),
    ("</s>", {"<|tool_response>"}),
)
"""The exceptions: a token that does not stop generation if the vocabulary also has these others."""


class GgufTokenizer(TokenizerFiles):
    """A GGUF file's tokenizer, presented as if it were in a folder. A key of the wrong type is treated as absent."""

    def __init__(self, path: Path, metadata: dict[str, Any]) -> None:
        super().__init__(path.parent, {})
        self._file, self._metadata = path.name, metadata
        self._texts: list[str] = [each for each in self._items("tokens") if isinstance(each, str)]

    def _items(self, key: str) -> list[Any]:
        return array.items() if isinstance(array := self._metadata.get(f"tokenizer.ggml.{key}"), Array) else []

    @cached_property
    def config(self) -> dict[str, Any]:
        """Return the template and the token of each role, under the names that tokenizer_config.json has for them."""
        ids = dict(_SENTENCEPIECE_DEFAULTS if self._metadata.get("tokenizer.ggml.model") == "llama" else {})
        for key, value in self._metadata.items():
            if (match := _ID_KEY.fullmatch(key)) and type(value) is int and 0 <= value < len(self._texts):
                ids[f"{_ROLE_NAMES.get(match[1], match[1])}_token"] = value
        roles = {role: self._texts[token_id] for role, token_id in ids.items() if token_id < len(self._texts)}
        return roles | {"chat_template": self._metadata.get("tokenizer.chat_template")}

    @cached_property
    def tokens(self) -> Tokens | None:
        if not self._texts:
            return None
        ids = {text: token_id for token_id, text in enumerate(self._texts)}
        added = {
            text: AddedToken(text, ids[text], kind != _USER_DEFINED)
            for text, kind in zip(self._texts, self._items("token_type"), strict=False)
            if text and kind in (_UNKNOWN, _CONTROL, _USER_DEFINED)
        }
        named = (*self.special_tokens.values(), *_STOP_NAMES.intersection(ids))
        added |= {text: AddedToken(text, ids[text], True) for text in named}
        return Tokens(ids, added, len(self._texts), is_exact=True)

    @property
    def chat_template_file(self) -> str:
        return self._file

    @property
    def stop_ids(self) -> list[int]:
        """Return the ids at which llama.cpp stops generating."""
        ids = self.tokens.ids if self.tokens else {}
        texts = {self.special_tokens.get(role, "") for role in _STOP_ROLES} | _STOP_NAMES
        texts -= {"", *(text for text, others in _NO_STOP_BESIDE if others <= ids.keys())}
        return sorted(ids[text] for text in texts if text in ids)
