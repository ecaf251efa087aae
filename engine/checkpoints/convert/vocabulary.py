"""Finds the vocabulary of a checkpoint that has no tokenizer.json: in its header, or in Meta's tokenizer.model."""

import base64
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.formats.cursor import split_strings
from weighbridge.engine.checkpoints.formats.ggml_file import RawVocabulary
from weighbridge.engine.checkpoints.formats.gguf_file import Array

_CONTROL_TYPES, _USER_TYPE = (2, 3), 4
_LLAMA_3_SPECIAL_TOKENS = {
    0: "begin_of_text",
    1: "end_of_text",
    6: "start_header_id",
    7: "end_header_id",
    8: "eom_id",
    9: "eot_id",
    10: "python_tag",
}
# Byte-level vocabularies write each byte as one printable character.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_CHARACTERS = {byte: 256 + n for n, byte in enumerate(b for b in range(256) if b not in _PRINTABLE)}


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """The tokens and settings that a BPE tokenizer is built from.

    `pre_tokenizer` is llama.cpp's name for the pre-tokenizer of a byte-level vocabulary, and is None for SentencePiece.
    If `merges` is empty, two tokens may merge whenever their concatenation is also a token, and the merged tokens with
    the highest `scores` take priority.
    """

    tokens: Sequence[str]
    scores: Sequence[float] = ()
    merges: Sequence[str] = ()
    pre_tokenizer: str | None = None
    special: Sequence[int] = (0, 1, 2)
    added: Sequence[int] = ()
    bos: int | None = 1
    eos: int | None = 2
    pad: int | None = None
    unknown: int | None = None
    adds_bos: bool = True
    adds_space: bool = True
    chat_template: str | None = None


def find_vocabulary(checkpoint: Checkpoint) -> Vocabulary | None:
    """Return the checkpoint's vocabulary, or None if it has no usable one. Raises ValueError if it is damaged."""
    if checkpoint.naming == "gguf":
        return _from_gguf(checkpoint.metadata)
    for folder in (checkpoint.folder, checkpoint.folder.parent):  # Meta ships one tokenizer above 7B/, 13B/ and so on.
        if (path := folder / "tokenizer.model").is_file() and path.stat().st_size < limits.MAX_HEADER_BYTES:
            found = _from_model_file(path)
            if 0 <= checkpoint.config["vocab_size"] - len(found.tokens) < 256:
                return found
    raw = checkpoint.metadata.get("vocabulary")
    return _from_ggml(*raw) if isinstance(raw, RawVocabulary) else None


def _from_gguf(metadata: dict[str, Any]) -> Vocabulary | None:
    def items(key: str) -> list[Any]:
        return array.items() if isinstance(array := metadata.get(f"tokenizer.ggml.{key}"), Array) else []

    model, tokens, types = metadata.get("tokenizer.ggml.model"), items("tokens"), items("token_type")
    if model not in ("llama", "gpt2") or not tokens:
        return None
    pre_tokenizer = str(metadata.get("tokenizer.ggml.pre", "default")) if model == "gpt2" else None
    return Vocabulary(
        tokens=tokens,
        scores=items("scores"),
        merges=items("merges") if pre_tokenizer else (),
        pre_tokenizer=pre_tokenizer,
        special=[number for number, kind in enumerate(types) if kind in _CONTROL_TYPES],
        added=[number for number, kind in enumerate(types) if kind == _USER_TYPE],
        bos=metadata.get("tokenizer.ggml.bos_token_id", None if pre_tokenizer else 1),
        eos=metadata.get("tokenizer.ggml.eos_token_id", None if pre_tokenizer else 2),
        pad=metadata.get("tokenizer.ggml.padding_token_id"),
        unknown=metadata.get("tokenizer.ggml.unknown_token_id"),
        adds_bos=bool(metadata.get("tokenizer.ggml.add_bos_token", pre_tokenizer in (None, "llama-bpe", "tekken"))),
        adds_space=bool(metadata.get("tokenizer.ggml.add_space_prefix", True)),
        chat_template=template if isinstance(template := metadata.get("tokenizer.chat_template"), str) else None,
    )


def _from_ggml(data: bytes, score_bytes: int) -> Vocabulary | None:
    """Rebuild the vocabulary of a file from before GGUF, or return None if it is not arranged like Llama's.

    These files store only the text that each token prints, so special and byte tokens are known by their positions.
    """
    entries = split_strings(data, "I", score_bytes)
    if [text for text, _ in entries[3:259]] != [bytes([byte]) for byte in range(256)]:
        return None
    words = [text.decode(errors="replace").replace(" ", "▁") for text, _ in entries[259:]]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *words]
    if score_bytes:
        return Vocabulary(tokens, [struct.unpack("<f", score)[0] for _, score in entries])
    # The file has no scores, so use Llama's: minus the id, with whitespace tokens merged last.
    return Vocabulary(tokens, [-n if token.strip("▁") else -1e9 for n, token in enumerate(tokens)])


def _from_model_file(path: Path) -> Vocabulary:
    """Read a tokenizer.model: a SentencePiece model, or Llama 3's tiktoken file of base64 tokens and their ranks."""
    data = path.read_bytes()
    if data.startswith(b"\n"):  # The first field of a SentencePiece protobuf.
        import sentencepiece

        try:
            model = sentencepiece.SentencePieceProcessor(model_proto=data)
        except RuntimeError as error:
            raise ValueError(f"{path.name} is damaged") from error
        ids = range(model.vocab_size())
        special = [n for n in ids if model.is_control(n) or model.is_unknown(n)]
        return Vocabulary(
            [*map(model.id_to_piece, ids)],
            [*map(model.get_score, ids)],
            special=special,
            bos=model.bos_id(),
            eos=model.eos_id(),
            pad=model.pad_id(),
            unknown=model.unk_id(),
        )
    tokens = [
        base64.b64decode(word, validate=True).decode("latin-1").translate(_BYTE_CHARACTERS)
        for word in data.split()[::2]
    ]
    first = len(tokens)
    tokens += [f"<|{_LLAMA_3_SPECIAL_TOKENS.get(n, f'reserved_special_token_{n}')}|>" for n in range(256)]
    return Vocabulary(tokens, pre_tokenizer="llama-bpe", special=range(first, len(tokens)), bos=first, eos=first + 1)
