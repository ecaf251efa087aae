"""Finds a model's token embedding and output layer, and reads single rows of them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.checkpoints.checkpoint import JoinedTensor
from weighbridge.engine.checkpoints.stored import open_value_reader
from weighbridge.engine.checkpoints.tokenizer_files.stop_tokens import as_ids, config_field
from weighbridge.engine.checkpoints.values import decode_values
from weighbridge.engine.util.units import DTYPES

_EMBEDDING = re.compile(r"(^|\.)(embed_tokens|word_embeddings?|tok(en)?_embeddings?|wte|embed_in|shared)\.weight$")
_ANY_EMBEDDING = re.compile(r"(^|\.)(embed|embeddings?|tokens_embed)\.weight$")
_HEAD = re.compile(r"(^|\.)(lm_head|embed_out|output_layer|output)\.weight$")
_COLUMNS = 256  # Enough of a row to tell whether it is zero, or equal to another.


@dataclass(frozen=True)
class TokenMatrix:
    """A weight with one row for each token. `trained_ids` are the rows that an adapter replaces."""

    role: Literal["embedding", "output layer"]
    tensor: JoinedTensor
    trained_ids: frozenset[int] = frozenset()

    @property
    def rows(self) -> int:
        return self.tensor.shape[0]

    @property
    def is_readable(self) -> bool:
        """Return whether the rows are unquantised, and each lies in one piece in one file."""
        stored = [piece.stored for piece in self.tensor.pieces]
        is_whole = len(stored) == 1 and stored[0].shape == self.tensor.shape and stored[0].strides is None
        return is_whole and self.tensor.dtype.name in DTYPES and self.tensor.elements > 0

    def read_rows(self, ids: Sequence[int]) -> NDArray[np.float64]:
        """Read the start of each of these rows."""
        piece, dtype, width = self.tensor.pieces[0], self.tensor.dtype, self.tensor.shape[1]
        raw = np.empty((len(ids), dtype.size_bytes(min(width, _COLUMNS))), np.uint8)
        with open_value_reader(piece.shard.path) as reader:
            for row, token_id in zip(raw, ids, strict=True):
                reader.fill(row.data, piece.stored.offset_bytes + dtype.size_bytes(token_id * width))
        return decode_values(raw.reshape(-1), dtype).astype(np.float64).reshape(len(ids), -1)


def token_matrices(tensors: Iterable[JoinedTensor], config: dict[str, Any]) -> list[TokenMatrix]:
    """Return the embedding of text tokens, and then the output layer if it is stored. Other models have neither."""
    stated = as_ids(config_field(config, "vocab_size")[1])
    matrices = [each for each in tensors if len(each.shape) == 2 and each.name.endswith(".weight")]
    embeddings = [
        each
        for each in matrices
        if _EMBEDDING.search(each.name) or (each.shape[0] in stated and _ANY_EMBEDDING.search(each.name))
    ]
    if not (embedding := max(embeddings, key=lambda each: each.shape[0], default=None)):
        return []
    heads = [each for each in matrices if each.shape == embedding.shape and _HEAD.search(each.name)]
    return [TokenMatrix("embedding", embedding), *(TokenMatrix("output layer", head) for head in heads[:1])]


def embedded_tokens(embedding: TokenMatrix, config: dict[str, Any]) -> int:
    """Return how many tokens the model takes. IDEFICS keeps the last few in an embedding of their own.

    If the config states more than are stored, that is a fault of the weights, which is reported as a wrong shape.
    """
    stated, further = (as_ids(config_field(config, key)[1]) for key in ("vocab_size", "additional_vocab_size"))
    return max([embedding.rows, *stated]) + sum(further)
