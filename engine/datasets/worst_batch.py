"""Turns a request that names a dataset into one for the batch that needs the most memory."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import MAX_SEQUENCE_TOKENS, Fit
from weighbridge.engine.api.results.dataset import DatasetLengths

from . import summary
from .batches import Batch, candidates
from .collation import Collation
from .scanning import Scan

_MIN_TOKENS = 2


class WorstBatch(NamedTuple):
    """The request with the worst batch's shape, and what to tell the user about the dataset, if it was counted."""

    request: Fit
    data: DatasetLengths | None
    findings: tuple[Finding, ...]


def find_worst_batch(
    request: Fit, path: Path, scan: Scan, collation: Collation, needed_bytes: Callable[[Fit], int]
) -> WorstBatch:
    """Return the batch of this dataset that needs the most memory, as a request to plan, with the dataset's findings.

    `needed_bytes` predicts the memory of a request. `request.tokens` is the length at which examples are cut off.
    """
    limit = request.tokens if request.tokens < MAX_SEQUENCE_TOKENS else None
    kept = scan.lengths.with_prompts_under(limit) if limit else scan.lengths
    if not kept:
        message = f"Every prompt in {path.name} fills the limit of {limit:,} tokens, so TRL would drop every example."
        raise BadRequest(message, file=path, remedy="Choose a longer length.")
    if not limit and (tokens := int(kept.longer[0])) > MAX_SEQUENCE_TOKENS:
        message = (
            f"{path.name} has an example of {tokens:,} tokens, and at most {MAX_SEQUENCE_TOKENS:,} can be planned."
        )
        raise BadRequest(message, file=path, remedy="Give the length at which your trainer cuts examples off.")
    batches = candidates(kept, collation)
    longest = max(batches, key=lambda batch: (batch.examples, batch.tokens))
    requests = _requests(request, batches)
    worst = max(batches, key=lambda batch: needed_bytes(requests[batch])) if len(batches) > 1 else longest
    data = summary.summarise(path.name, scan.lengths, limit, len(scan.lengths) - len(kept), worst)
    findings = (*summary.about_the_cut(data), *summary.about_the_batch(path.name, worst, longest), *scan.findings)
    return WorstBatch(requests[worst], data, findings)


def possible_requests(request: Fit, scan: Scan, collation: Collation) -> list[Fit]:
    """Return a request for each batch that could be the worst, or none if the length limit drops every example."""
    is_cut = request.tokens < scan.lengths.longer[0]
    kept = scan.lengths.with_prompts_under(request.tokens) if is_cut else scan.lengths
    return list(_requests(request, candidates(kept, collation)).values()) if kept else []


def _requests(request: Fit, batches: list[Batch]) -> dict[Batch, Fit]:
    """Return the request with each batch's shape. A dataset smaller than one batch is planned as a whole batch."""
    most_examples = max(batch.examples for batch in batches)
    return {
        batch: replace(
            request,
            tokens=max(batch.tokens, _MIN_TOKENS),
            padded=batch.is_padded,
            batch=request.batch if batch.examples == most_examples else batch.examples,
        )
        for batch in batches
    }
