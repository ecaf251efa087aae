"""Finds the batches of a shuffled dataset that could need the most memory.

A batch with padding gets an attention mask and one without gets none, so the two may run different kernels. Either can
be the worse, depending on the card, so the longest of each kind is a candidate.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .collation import Collation
from .lengths import Lengths

MIN_CHANCE = 0.001
"""A batch is planned for if an epoch is at least this likely to have it."""


class Batch(NamedTuple):
    """A batch's sequence lengths, the longest first, and the length that they are padded to."""

    lengths: tuple[int, ...]
    tokens: int
    examples: int

    @property
    def is_padded(self) -> bool:
        return self.lengths[-1] < self.tokens


def candidates(lengths: Lengths, collation: Collation) -> list[Batch]:
    """Return the batches that could need the most memory, the longest first.

    They are the longest padded batch, the longest full batch with no padding, and an epoch's smaller last batch if it
    can be longer still with no padding. Kinds that do not occur are left out. One batch always has the longest example.
    """
    longer, shorter = (np.minimum(each, collation.limit_tokens) for each in (lengths.longer, lengths.shorter))
    size = min(collation.batch, len(lengths))
    full_batches, remainder = divmod(len(lengths), size)
    fills_itself = shorter == collation.padded_length(longer)

    def batch_of(examples: Any) -> Batch:
        sequences = [*longer[examples].tolist(), *shorter[examples].tolist() * collation.has_pairs]
        return Batch(tuple(sorted(sequences, reverse=True)), collation.padded_length(max(sequences)), len(examples))

    def unpadded(examples: int, batches: int) -> list[Batch]:
        tokens = _longest_likely(longer[fills_itself], len(lengths), examples, batches)
        return [Batch((tokens,) * examples * (1 + collation.has_pairs), tokens, examples)] if tokens else []

    longest = batch_of(np.arange(size))
    found = [longest] if longest.is_padded else []
    needs_padding = ~fills_itself if size == 1 else shorter < longest.tokens
    if not found and needs_padding.any():
        found.append(batch_of([*range(size - 1), int(needs_padding.argmax())]))
    full = unpadded(size, full_batches)
    last = unpadded(remainder, 1) if remainder and not collation.fills_last_batch else []
    found += full + [each for each in last if not full or each.tokens > full[0].tokens]
    return sorted(found, key=lambda each: (-each.tokens, -each.examples)) or [longest]


def _longest_likely(lengths: Any, all_examples: int, size: int, batches: int) -> int:
    """Return the greatest length at which an epoch is likely to draw a batch with no padding, or 0 if there is none.

    Such a batch has `size` examples of equal length, and "likely" means an expected count of at least `MIN_CHANCE` at
    that length or above. `lengths` are those of the examples that need no padding of their own, out of `all_examples`.
    An epoch draws `batches` random batches.
    """
    values, counts = np.unique(lengths, return_counts=True)
    expected = 0.0
    for tokens, count in zip(values[::-1].tolist(), counts[::-1].tolist(), strict=True):
        if count >= size:
            expected += batches * math.prod((count - drawn) / (all_examples - drawn) for drawn in range(size))
        if expected >= MIN_CHANCE:
            return int(tokens)
    return 0
