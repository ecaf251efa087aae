"""Advice from a sweep. It needs no torch, so the window can ask again as the budget is dragged."""

import math
from collections.abc import Iterable

from .results import Hyperparameters, Kernel, Recommendation, SweepPoint
from .units import format_size

IMPORT_LINE = "from weighbridge.engine.kernels import patch"
_AS_FAST = 1.05


def recommend(
    kernel: Kernel, baseline: SweepPoint, points: Iterable[SweepPoint], budget_bytes: int | None
) -> Recommendation | None:
    """Of the chunks that save memory and fit, the smallest that is as fast as the fastest, give or take the noise."""
    most_bytes = min((baseline.peak_bytes or math.inf) - 1, budget_bytes or math.inf)
    fitting = [point for point in points if point.peak_bytes and point.peak_bytes <= most_bytes]
    if not fitting:
        return None
    fast_seconds = _AS_FAST * min(point.seconds or math.inf for point in fitting)
    fast = (point for point in fitting if (point.seconds_min or math.inf) <= fast_seconds)
    best = min(fast, key=lambda point: point.chunk_tokens or 0)
    assert best.chunk_tokens and best.peak_bytes
    among = "" if budget_bytes is None else f" that fits in {format_size(budget_bytes)}"
    return Recommendation(
        best.chunk_tokens,
        f"It peaks at {format_size(best.peak_bytes)}, and is the smallest as fast as any{among}, within the noise.",
        f"patch(model, {kernel}_chunk_tokens={best.chunk_tokens})",
    )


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
