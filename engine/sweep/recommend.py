"""Advice from a sweep. It needs no torch, so the window can ask again as the budget is dragged."""

import math
from collections.abc import Iterable

from weighbridge.engine.api.results.checkpoints import Hyperparameters
from weighbridge.engine.api.results.sweep import Kernel, Recommendation, SweepPoint
from weighbridge.engine.util.units import format_size

IMPORT_LINE = "from weighbridge.engine.kernels import patch"
_AS_FAST = 1.05


def recommend(
    kernel: Kernel,
    baseline: SweepPoint,
    points: Iterable[SweepPoint],
    budget_bytes: int | None,
    auto_chunk_tokens: int | None = None,
) -> Recommendation | None:
    """Choose the smallest chunk that is as fast as any, among those that save memory and fit the budget.

    If the timings are too noisy to say which that is, choose by a rule that does not follow the noise: of the chunks
    that are not clearly slower than another, the nearest to `auto_chunk_tokens`, or without it the smallest.
    """
    most_bytes = min((baseline.peak_bytes or math.inf) - 1, budget_bytes or math.inf)
    fitting = [point for point in points if point.peak_bytes and point.peak_bytes <= most_bytes]
    if not fitting:
        return None
    contenders = [point for point in fitting if not any(_is_clearly_slower(point, other) for other in fitting)]
    contenders.sort(key=lambda point: point.chunk_tokens or 0)
    best, among = contenders[0], "" if budget_bytes is None else f" that fits in {format_size(budget_bytes)}"
    # It is compared with itself too: unless its own rounds agree, a lead over the others may be luck.
    is_clear = len(contenders) == 1 or all(_is_clearly_as_fast(best, other) for other in contenders)
    is_timed_once = any(point.seconds_min == point.seconds_max for point in fitting)
    if len(fitting) == 1:
        why = f"This is the only chunk{among or ' that saves memory'}"
    elif is_clear and not is_timed_once:
        why = f"This is the smallest chunk that is within {_AS_FAST - 1:.0%} of the fastest{among}"
    else:
        best = min(contenders, key=lambda point: abs(math.log2((point.chunk_tokens or 1) / (auto_chunk_tokens or 1))))
        choice = "nearest to the automatic size" if auto_chunk_tokens else "the smallest"
        timings = "One round is" if is_timed_once else "The timings are"
        within = "" if budget_bytes is None else f" fit in {format_size(budget_bytes)} and"
        why = (
            f"{timings} too noisy to tell which chunk is best. "
            f"Of those that{within} are not clearly slower, this one is {choice}"
        )
    assert best.chunk_tokens and best.peak_bytes
    return Recommendation(
        best.chunk_tokens,
        f"{why}. It peaks at {format_size(best.peak_bytes)}.",
        f"patch(model, {kernel}_chunk_tokens={best.chunk_tokens})",
    )


def _is_clearly_slower(point: SweepPoint, other: SweepPoint) -> bool:
    """Whether even its fastest round is slower than the other's slowest, by more than the margin."""
    return (point.seconds_min or 0) > _AS_FAST * (other.seconds_max or math.inf)


def _is_clearly_as_fast(point: SweepPoint, other: SweepPoint) -> bool:
    """Whether even its slowest round is within the margin of the other's fastest."""
    return (point.seconds_max or math.inf) <= _AS_FAST * (other.seconds_min or 0)


def why_none(baseline: SweepPoint, budget_bytes: int | None) -> str:
    if baseline.peak_bytes and baseline.peak_bytes <= (budget_bytes or math.inf):
        return "Tiling saves no memory at this size. It pays with more tokens."
    room = "memory" if budget_bytes is None else format_size(budget_bytes)
    return f"No chunk size fits in {room}. Use fewer tokens, or allow more memory."


def caveat(kernel: Kernel, model: Hyperparameters) -> str | None:
    """Where a sweep at this model's shapes is not a sweep of this model's own layer."""
    if kernel == "mlp" and model.gated is False:
        return "This model's MLP has no gate. The sweep measures a gated one of the same widths."
    needed = ("activation", "dtype") if kernel == "mlp" else ("dtype",)
    if unknown := [name for name in needed if getattr(model, name) is None]:
        return f"The model's {' and '.join(unknown)} could not be taken over, so the sweep uses the default."
    return None
