"""Sums up a dataset's lengths, and words what the user should know about them."""

import math
from collections.abc import Iterator

import numpy as np

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.dataset import DatasetLengths
from weighbridge.engine.util.units import plural

from .batches import Batch
from .lengths import Lengths

_PERCENT_BY_NAME = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_MAX_BINS = 32


def summarise(file: str, lengths: Lengths, limit_tokens: int | None, dropped: int, worst: Batch) -> DatasetLengths:
    """Return a dataset's length statistics: percentiles, a histogram, what the limit cuts off, and the worst batch.

    Each percentile is the shortest length limit that keeps that share of the examples whole.
    """
    ascending = lengths.longer[::-1]
    ranks = {name: max(math.ceil(len(lengths) * percent / 100), 1) for name, percent in _PERCENT_BY_NAME.items()}
    longest = max(int(ascending[-1]), 1)
    width = 1 << ((longest - 1) // _MAX_BINS).bit_length()
    ends = range(width, longest + width, width)
    counts = np.diff(np.searchsorted(ascending, ends, side="right"), prepend=0).tolist()
    limit = limit_tokens or longest
    excess = ascending[ascending > limit] - limit
    return DatasetLengths(
        file=file,
        examples=len(lengths),
        total_tokens=int(ascending.sum()),
        percentiles={name: int(ascending[rank - 1]) for name, rank in ranks.items()},
        histogram=tuple(zip(ends, counts, strict=True)),
        limit_tokens=limit_tokens,
        cut_examples=len(excess),
        cut_tokens=int(excess.sum()),
        worst_batch_lengths=worst.lengths,
        worst_batch_tokens=worst.tokens,
        worst_batch_padded=worst.is_padded,
        dropped_examples=dropped,
    )


def about_the_cut(data: DatasetLengths) -> Iterator[Finding]:
    if not data.cut_examples:
        return
    share = data.cut_tokens / data.total_tokens
    message = (
        f"The limit of {data.limit_tokens:,} tokens cuts {data.cut_examples:,} of {plural(data.examples, 'example')}, "
        f"and {f'{share:.1%}' if share >= 0.001 else 'under 0.1%'} of all tokens."
    )
    if data.dropped_examples:
        message += f" TRL drops {plural(data.dropped_examples, 'example')} whose prompt alone fills the limit."
    most, every = data.percentiles["p99"], data.percentiles["max"]
    remedy = f"A length of {most:,} keeps 99% of the examples whole, and {every:,} keeps all."
    if most == every:
        remedy = f"A length of {every:,} keeps all the examples whole, and no shorter one keeps 99%."
    yield Finding("warning", Code.DATA_CUT_OFF, data.file, message, remedy)


def about_the_batch(file: str, worst: Batch, longest: Batch) -> Iterator[Finding]:
    """Yield a note if the batch that needs the most memory is unpadded, and shorter or smaller than `longest`."""
    is_last = worst.examples < longest.examples
    if worst.is_padded or not (is_last or worst.tokens < longest.tokens):
        return
    which = "an epoch's last batch, which can be" if is_last else "a batch of"
    message = (
        f"The plan is for {which} {worst.examples:,} × {worst.tokens:,} tokens with no padding. That needs more memory "
        f"than {longest.examples:,} × {longest.tokens:,} with padding, because a batch with no padding has no "
        "attention mask, and torch then chooses a different attention kernel."
    )
    remedy = "Set dataloader_drop_last=True, or use" if is_last else "Use"
    yield Finding("note", Code.QUADRATIC_ATTENTION, file, message, f"{remedy} the efficient attention kernel.")
