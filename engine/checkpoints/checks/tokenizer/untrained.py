"""Finds added tokens whose rows in the embedding or the output layer were never trained.

Training leaves no two rows alike and none at zero. Rows that it never reached are zero after weight decay, or still
equal to each other, or to the mean of the older rows, from which `resize_token_embeddings` starts them.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.checkpoints.tokenizer_files import TokenizerFiles
from weighbridge.engine.checkpoints.tokenizer_files.sample_chat import SampleChat
from weighbridge.engine.checkpoints.tokenizer_files.stop_tokens import (
    StopTokens,
    as_ids,
    config_field,
    end_of_turn_tokens,
)
from weighbridge.engine.checkpoints.tokenizer_files.tokens import AddedToken, Tokens
from weighbridge.engine.checkpoints.values import value_blocks

from .matrices import TokenMatrix
from .usage import is_marker, is_spare, listed, tokens_in_every_chat

_TOLERANCE = 2**-8
"""A distance, as a share of a typical row's norm, that counts as none. It is bfloat16's rounding error."""
_SAMPLED_ROWS = 256
_MAX_EXAMINED_ROWS = 512
_MAX_UNUSED_ROWS = 16


def untrained_tokens(
    files: TokenizerFiles, chat: SampleChat, matrices: Sequence[TokenMatrix], config: dict[str, Any], remedy: str
) -> Job[list[Finding]]:
    """Warn of untrained tokens that are in use, or were added for use.

    Most published models have markers that their training never met. Those get a note at most.
    """
    if not (tokens := files.tokens):
        return []
    ends = end_of_turn_tokens(files, chat)[:1]
    in_use = tokens_in_every_chat(files, chat) | {each.text for each in ends}
    pad_token = tokens.ids.get(files.special_tokens.get("pad_token", ""))
    padding = {*as_ids(config_field(config, "pad_token_id")[1]), *as_ids(pad_token)}
    examined = [
        token
        for token in sorted(tokens.added.values(), key=lambda each: (each.text not in in_use, -each.id))
        if token.text in in_use or not (is_spare(token) or token.id in padding or token.text.isspace())
    ][:_MAX_EXAMINED_ROWS]
    stop_ids = StopTokens.read(files, config).ids
    found: list[tuple[TokenMatrix, list[AddedToken]]] = []
    for matrix in matrices:
        # The padding row of an embedding is held at zero, even if the same token also ends a text.
        exempt = matrix.trained_ids | (padding if matrix.role == "embedding" else set())
        candidates = [each for each in examined if each.id < matrix.rows and each.id not in exempt]
        if candidates and matrix.is_readable:
            try:
                untrained = yield from _untrained_in(matrix, candidates, tokens, stop_ids)
            except WeighbridgeError:  # The scan reports a file that cannot be read.
                return []
            found += [(matrix, untrained)] if untrained else []
    return list(_findings(found, in_use, files.extra_special_tokens, remedy)) if found else []


def _findings(
    found: list[tuple[TokenMatrix, list[AddedToken]]], in_use: set[str], declared: list[str], remedy: str
) -> Iterator[Finding]:
    untrained = sorted({token for _, each in found for token in each}, key=lambda token: token.id)
    first, places = found[0][0], " and the ".join(matrix.role for matrix, _ in found)

    def finding(severity: Severity, tokens: list[AddedToken], effect: str) -> Finding:
        message = (
            f"The rows for {listed([token.text for token in tokens])} in the {places} were never trained: "
            f"they are zero, or the same as other rows. {effect}"
        )
        return Finding(severity, Code.TOKENS_UNTRAINED, first.tensor.file, message, remedy, first.tensor.name)

    was_resized_for_them = untrained[-1].id == first.rows - 1
    if used := [token for token in untrained if token.text in in_use]:
        yield finding("warning", used, "They mark turns or end replies, so the model may not follow a chat or stop.")
    elif was_resized_for_them or not all(map(is_marker, untrained)):
        yield finding("warning", untrained, "The model cannot tell these tokens from others.")
    elif unused := [token for token in untrained if token.text in declared or not token.is_special]:
        yield finding("note", unused, "That matters only if you use these tokens.")


def _untrained_in(
    matrix: TokenMatrix, candidates: list[AddedToken], tokens: Tokens, stop_ids: Collection[int]
) -> Job[list[AddedToken]]:
    """Compare the candidates' rows with zero, with each other, with rows that nothing uses, and with the mean."""
    yield None
    ids = [each.id for each in candidates]
    others = sorted({each.id for each in tokens.added.values() if each.id < matrix.rows}.difference(ids))
    unused = [*others[-_MAX_UNUSED_ROWS:], *range(tokens.size, matrix.rows)[:_MAX_UNUSED_ROWS]]
    compared = [*ids, *(each for each in unused if each not in matrix.trained_ids)]
    sample = matrix.read_rows(range(0, min(tokens.size, matrix.rows), max(tokens.size // _SAMPLED_ROWS, 1)))
    rows = matrix.read_rows(compared)
    if not (np.isfinite(sample).all() and np.isfinite(rows).all()):
        return []
    norms = np.linalg.norm(sample, axis=1)
    if not np.quantile(norms, 0.1) > 0:  # So many rows are zero that the file is damaged, which the scan reports.
        return []
    tolerance = _TOLERANCE * float(np.median(norms))
    distances = _distances(rows[: len(ids)], rows)
    np.fill_diagonal(distances, np.inf)
    stops = np.isin(compared, list(stop_ids))
    distances[np.outer(stops[: len(ids)], stops)] = np.inf  # A new stop token may be made as a copy of the old one.
    is_untrained = (distances.min(axis=1) < tolerance) | (np.linalg.norm(rows[: len(ids)], axis=1) < tolerance)

    # A single new token has no twin. The exact mean takes a pass over the matrix, so the sample must first hint at it.
    last = int(np.argmax(ids))
    if ids[last] == tokens.size - 1 and not is_untrained[last]:
        standard_error = np.linalg.norm(sample.std(axis=0)) / np.sqrt(len(sample))
        if np.linalg.norm(rows[last] - sample.mean(axis=0)) < 2 * standard_error:
            mean = yield from _mean_of_first_rows(matrix, ids[last], rows.shape[1])
            is_untrained[last] = np.linalg.norm(rows[last] - mean) < tolerance
    return [token for token, flag in zip(candidates, is_untrained, strict=True) if flag]


def _distances(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the distance from each row of `first` to each row of `second`."""
    squares = np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1) - 2 * first @ second.T
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


def _mean_of_first_rows(matrix: TokenMatrix, count: int, columns: int) -> Job[NDArray[np.float64]]:
    total, start = np.zeros(columns), 0
    for block in value_blocks(matrix.tensor):
        rows = block.reshape(-1, matrix.tensor.shape[1])
        total += rows[: max(count - start, 0), :columns].sum(axis=0, dtype=np.float64)
        start += len(rows)
        yield Status(f"Looking for untrained tokens in the {matrix.role}")
    return total / max(count, 1)
