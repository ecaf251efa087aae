"""Recommends a chunk size from a sweep's points. It needs no torch, so the window can redo it for a new budget."""

import math
from collections.abc import Iterable

from weighbridge.engine.api.results.checkpoints import Hyperparameters
from weighbridge.engine.api.results.sweep import Kernel, Recommendation, SweepPoint
from weighbridge.engine.util.units import format_size

PATCH_IMPORT_LINE = "from weighbridge.engine.kernels import patch"
_SPEED_MARGIN = 1.05  # Times within this ratio of each other count as equally fast.


def recommend(
    kernel: Kernel,
    baseline: SweepPoint,
    points: Iterable[SweepPoint],
    budget_bytes: int | None,
    auto_chunk_tokens: int | None = None,
    *,
    offload: bool = False,
) -> Recommendation | None:
    """Recommend the smallest chunk size that is as fast as any, among those that save memory and fit the budget.

    If the timings are too noisy to tell which that is, use a rule that noise does not affect: of the sizes that are not
    clearly slower than another, take the nearest to `auto_chunk_tokens`, or without that the smallest. Return None if
    no size both saves memory and fits.
    """
    max_bytes = min((baseline.peak_bytes or math.inf) - 1, budget_bytes or math.inf)
    fitting = [point for point in points if point.peak_bytes and point.peak_bytes <= max_bytes]
    if not fitting:
        return None
    contenders = [point for point in fitting if not any(_is_clearly_slower(point, other) for other in fitting)]
    contenders.sort(key=lambda point: point.chunk_tokens or 0)
    best, among = contenders[0], "" if budget_bytes is None else f" that fits in {format_size(budget_bytes)}"
    # The best point is compared with itself too: unless its own rounds agree, its lead may be luck.
    is_clear = len(contenders) == 1 or all(_is_clearly_as_fast(best, other) for other in contenders)
    is_timed_once = any(point.seconds_min == point.seconds_max for point in fitting)
    if len(fitting) == 1:
        why = f"This is the only chunk size{among or ' that saves memory'}"
    elif is_clear and not is_timed_once:
        why = f"This is the smallest chunk size that is within {_SPEED_MARGIN - 1:.0%} of the fastest{among}"
    else:
        best = min(contenders, key=lambda point: abs(math.log2((point.chunk_tokens or 1) / (auto_chunk_tokens or 1))))
        choice = "nearest to the automatic size" if auto_chunk_tokens else "the smallest"
        timings = "One round is" if is_timed_once else "The timings are"
        within = "" if budget_bytes is None else f" fit in {format_size(budget_bytes)} and"
        why = (
            f"{timings} too noisy to tell which chunk size is best. "
            f"Of the sizes that{within} are not clearly slower, this one is {choice}"
        )
    assert best.chunk_tokens and best.peak_bytes
    keyword = "loss_chunk_tokens" if kernel == "loss" else "mlp_chunk_tokens"
    return Recommendation(
        best.chunk_tokens,
        f"{why}. Its peak memory is {format_size(best.peak_bytes)}.",
        f"patch(model, {keyword}={best.chunk_tokens}{', offload=True' * offload})",
    )


def _is_clearly_slower(point: SweepPoint, other: SweepPoint) -> bool:
    """Return whether even the point's fastest round is slower than the other's slowest, by more than the margin."""
    return (point.seconds_min or 0) > _SPEED_MARGIN * (other.seconds_max or math.inf)


def _is_clearly_as_fast(point: SweepPoint, other: SweepPoint) -> bool:
    """Return whether even the point's slowest round is within the margin of the other's fastest."""
    return (point.seconds_max or math.inf) <= _SPEED_MARGIN * (other.seconds_min or 0)


def explain_no_recommendation(baseline: SweepPoint, budget_bytes: int | None) -> str:
    """Explain to the user why `recommend` found no chunk size."""
    if baseline.peak_bytes and baseline.peak_bytes <= (budget_bytes or math.inf):
        return "Tiling saves no memory with so few tokens. Sweep a longer sequence."
    room = "memory" if budget_bytes is None else format_size(budget_bytes)
    return f"No chunk size fits in {room}. Use fewer tokens, or allow more memory."


def layer_mismatch_note(kernel: Kernel, model: Hyperparameters) -> str | None:
    """Return a sentence on how the swept layer differs from the model's own layer, or None if it does not."""
    if kernel == "mlp" and model.gated is False:
        return "This model's MLP has no gate. The sweep measures a gated MLP of the same sizes."
    needed = ("activation", "dtype") if kernel == "mlp" else ("dtype",)
    if unknown := [name for name in needed if getattr(model, name) is None]:
        return f"The sweep uses its default {' and '.join(unknown)}, because the model's is unknown or not supported."
    return None
