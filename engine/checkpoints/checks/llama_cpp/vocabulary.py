"""Checks the tokenizer in a GGUF model's metadata: against what llama.cpp needs, and against the embedding."""

from collections import Counter
from collections.abc import Iterator

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.checkpoints.formats.gguf_file import Array
from weighbridge.engine.util.units import abbreviated_list

from .keys import wrong_types
from .model import CONVERT_AGAIN, GgufModel

_PREFIX = "tokenizer.ggml."
_WITHOUT_TOKENS = ("none", "no_vocab")
_WITH_MERGES = ("gpt2", "gemma4", "hybriddna", "whitespace")
_KINDS = (*_WITH_MERGES, "llama", "bert", "t5", "rwkv", "plamo2", "plamo3")
_SPECIAL_IDS = [  # "seperator" is llama.cpp's spelling.
    f"{name}_token_id" for name in ("bos", "eos", "eot", "eom", "unknown", "seperator", "padding", "mask")
]
_NO_TOKEN = 2**32 - 1  # Older converters wrote an id of -1 as a u32.
_TYPES: dict[str, tuple[str, ...]] = {
    "model": ("string",),
    "pre": ("string",),
    "tokens": ("string[]",),
    "merges": ("string[]",),
    "scores": ("f32[]", "i32[]"),
    "token_type": ("i32[]",),
    **dict.fromkeys(_SPECIAL_IDS, ("u32",)),
    **dict.fromkeys(("add_bos_token", "add_eos_token", "add_space_prefix"), ("bool",)),
}


def _bad_tokenizer(model: GgufModel, severity: Severity, message: str) -> Finding:
    return Finding(severity, Code.BAD_TOKENIZER, model.file, message, CONVERT_AGAIN)


def _against_embedding(model: GgufModel, count: int, source: str) -> Iterator[Finding]:
    if (embedding := model.embedding) and (rows := embedding.shape[0]) != count:
        message = (
            f"{source} gives {count:,} tokens, but {embedding.name} has {rows:,} rows. llama.cpp refuses the model "
            "unless they are equal."
        )
        if count > rows:
            remedy = "Resize the original model's embeddings to fit its tokenizer, and convert it again."
            yield Finding("error", Code.TOKENS_PAST_EMBEDDING, model.file, message, remedy, embedding.name)
        else:
            yield Finding("error", Code.SHAPE_MISMATCH, model.file, message, CONVERT_AGAIN, embedding.name)


def _splitting_findings(model: GgufModel, kind: str) -> Iterator[Finding]:
    """Yield findings for what this kind of tokenizer needs in order to split text as the original did."""
    pre_tokenizer = model.metadata.get(f"{_PREFIX}pre")
    if kind not in _KINDS:
        message = f"{_PREFIX}model is {kind[:40]!r}. llama.cpp refuses that, unless it is a recent addition."
        yield _bad_tokenizer(model, "warning", message)
    elif kind in _WITH_MERGES and f"{_PREFIX}merges" not in model.metadata and pre_tokenizer != "kimi-k2":
        message = f"The tokenizer is BPE, but the metadata lacks {_PREFIX}merges, so llama.cpp refuses the model."
        yield _bad_tokenizer(model, "error", message)
    elif kind == "gpt2" and not pre_tokenizer:
        message = (
            f"The metadata lacks {_PREFIX}pre, so llama.cpp splits text by a default rule, which may not be the one "
            "that the model was trained with."
        )
        yield _bad_tokenizer(model, "warning", message)
    elif kind in ("llama", "t5") and f"{_PREFIX}scores" not in model.metadata:
        message = f"The metadata lacks {_PREFIX}scores, so llama.cpp may split words differently from SentencePiece."
        yield _bad_tokenizer(model, "warning", message)


def _token_list_findings(model: GgufModel, tokens: Array) -> Iterator[Finding]:
    """Yield findings for repeated tokens, and for lists and special ids that do not fit the list of tokens."""
    lists = {
        key: model.metadata[key].count for key in (f"{_PREFIX}scores", f"{_PREFIX}token_type") if key in model.metadata
    }
    if uneven := [key for key, count in lists.items() if count != tokens.count]:
        is_short = lists[key := min(uneven, key=lists.__getitem__)] < tokens.count
        message = f"{key} has {lists[key]:,} entries for {tokens.count:,} tokens, so "
        message += "llama.cpp refuses the model." if is_short else "they may belong to other tokens."
        yield _bad_tokenizer(model, "error" if is_short else "warning", message)
    texts = list(filter(None, tokens.strings()))  # llama.cpp gives empty tokens names.
    if len(set(texts)) < len(texts):
        repeated = [repr(text.decode(errors="replace")[:40]) for text, count in Counter(texts).items() if count > 1]
        message = f"{_PREFIX}tokens has {abbreviated_list(repeated)} more than once, which makes llama.cpp abort."
        yield _bad_tokenizer(model, "error", message)
    ids = {key: model.metadata.get(f"{_PREFIX}{key}", _NO_TOKEN) for key in _SPECIAL_IDS}
    if beyond := [f"{_PREFIX}{key} is {value:,}" for key, value in ids.items() if tokens.count <= value < _NO_TOKEN]:
        message = (
            f"There are {tokens.count:,} tokens, but {abbreviated_list(beyond)}. llama.cpp uses a default in its "
            "place, so prompts may start wrongly or generation may not stop."
        )
        yield Finding("warning", Code.BAD_TOKENIZER, model.file, message, "Set the right id with gguf-set-metadata.")


def vocabulary_findings(model: GgufModel) -> Iterator[Finding]:
    if mistyped := list(wrong_types(model, {f"{_PREFIX}{key}": names for key, names in _TYPES.items()})):
        yield from mistyped
        return
    kind, tokens = model.metadata.get(f"{_PREFIX}model"), model.metadata.get(f"{_PREFIX}tokens")
    if kind in _WITHOUT_TOKENS:
        yield from _against_embedding(model, model.stated("vocab_size") or 0, model.key("vocab_size"))
    elif kind is None or tokens is None:
        missing = " and ".join(
            f"{_PREFIX}{key}" for key in ("model", "tokens") if f"{_PREFIX}{key}" not in model.metadata
        )
        message = f"The model has no tokenizer: its metadata lacks {missing}, so llama.cpp refuses it."
        yield Finding(
            "error",
            Code.TOKENIZER_MISSING,
            model.file,
            message,
            "Convert the model again, with its tokenizer's files in its folder.",
        )
    else:
        yield from _against_embedding(model, tokens.count, f"{_PREFIX}tokens")
        yield from _splitting_findings(model, kind)
        yield from _token_list_findings(model, tokens)
