"""Picks a chunk size from a sweep. It needs no torch, so the window can ask again as the budget is dragged."""

from collections.abc import Iterable

from .results import Recommendation, SweepPoint
from .units import format_size

IMPORT_LINE = "from weighbridge.engine.kernels import tile_mlp"
_AS_FAST = 1.05


def recommend(points: Iterable[SweepPoint], budget_bytes: int | None) -> Recommendation | None:
    """Of the chunks that fit, the smallest that is within 5% of the fastest. None if none fits."""
    fitting = [
        (point.chunk_tokens, point.peak_bytes, point.seconds)
        for point in points
        if point.chunk_tokens and point.peak_bytes is not None and point.seconds is not None
        if budget_bytes is None or point.peak_bytes <= budget_bytes
    ]
    if not fitting:
        return None
    fastest_seconds = min(seconds for _, _, seconds in fitting)
    chunk_tokens, peak_bytes, _ = min(point for point in fitting if point[2] <= _AS_FAST * fastest_seconds)
    among = "" if budget_bytes is None else f" that fits in {format_size(budget_bytes)}"
    return Recommendation(
        chunk_tokens,
        f"It peaks at {format_size(peak_bytes)}, and is the smallest chunk within 5% of the fastest{among}.",
        f"mlp = tile_mlp(mlp, chunk_tokens={chunk_tokens})",
    )
