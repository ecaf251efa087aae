"""Checks that a config which ties the output layer to the embedding does not hide an output layer of its own."""

import re
from collections.abc import Iterator

import numpy as np

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor
from weighbridge.engine.checkpoints.corrections import Correction, Outcome
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.values import is_decodable, raw_blocks, value_blocks

from .trial import Trial

_FIELD = "tie_word_embeddings"
_HEAD = re.compile(r"(^|\.)(lm_head|embed_out|proj_out)\.weight$")
_EMBEDDING = re.compile(r"(^|\.)(embed_tokens|embed_in|wte|word_embeddings|tok_embeddings|embeddings|shared)\.weight$")
_ROUNDING = 2**-7  # Twice bfloat16's, since one of the two may have been saved in a wider dtype than the other.


def find_own_head(checkpoint: Checkpoint) -> Job[str | None]:
    """Return the name of a stored output layer that differs from the embedding, unless the config says that it may."""
    text_config = checkpoint.config.get("text_config")
    fields = text_config | checkpoint.config if isinstance(text_config, dict) else checkpoint.config
    heads = [each for each in checkpoint.tensors if _HEAD.search(each.name) and each.dtype.inf_pattern]
    if fields.get(_FIELD) is False or len(heads) != 1:
        return None
    head = heads[0]
    embeddings = [each for each in checkpoint.tensors if _EMBEDDING.search(each.name) and each.shape == head.shape]
    if not embeddings or not all(is_decodable(each.dtype) for each in embeddings):
        return None
    try:
        for embedding in embeddings:
            if (yield from _have_same_values(head, embedding)):
                return None
    except WeighbridgeError:  # The scan reports a file that cannot be read.
        return None
    return head.name


def _have_same_values(head: JoinedTensor, embedding: JoinedTensor) -> Job[bool]:
    has_one_dtype = head.dtype == embedding.dtype
    blocks = raw_blocks if has_one_dtype else value_blocks
    for a, b in zip(blocks(head), blocks(embedding), strict=True):
        yield None
        if not (np.array_equal(a, b) if has_one_dtype else np.allclose(a, b, _ROUNDING, 1e-7, equal_nan=True)):
            return False
    return True


def check_tying(checkpoint: Checkpoint, head: str, trial: Trial) -> Iterator[Outcome]:
    """Report it if the model ties its output layer, though `head` has values of its own."""
    if not any(map(_HEAD.search, trial.tied)):
        return
    how = "is true" if _FIELD in checkpoint.config else "is true by default"
    message = (
        f"{_FIELD} {how}, but {head} is stored, and differs from the embedding. transformers 5 keeps it. "
        "transformers 4 and vLLM discard it, so they run another model than the one that was saved."
    )
    remedy = f"Run `weighbridge repair`, which sets {_FIELD} to false."
    yield Finding("warning", Code.TYING_MISMATCH, MODEL_CONFIG, message, remedy, head)
    paths = [_FIELD, *([f"text_config.{_FIELD}"] if isinstance(checkpoint.config.get("text_config"), dict) else [])]
    description = f"Set {_FIELD} to false, so that every loader uses the stored {head}."
    yield Correction(Code.TYING_MISMATCH, MODEL_CONFIG, description, dict.fromkeys(paths, False))
