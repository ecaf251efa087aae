"""What a budget allows: whether a step fits, the longest sequence, and the settings that recompute least."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.results.training import Footprint

from .predict.predictor import Variant

Predict = Callable[[Variant], Job[Footprint]]
_MOST_TRIES = 10
_SMALL_CHUNK_TOKENS = 256


def _rounded_down(tokens: float) -> int:
    """To within 1%, on a round number."""
    grain = 1 << max(int(math.log2(max(tokens, 1))) - 7, 0)
    return int(tokens) // grain * grain


def _crossing(a: tuple[int, Footprint], b: tuple[int, Footprint], budget_bytes: int) -> float:
    """Each stage's peak is close to a line in the length, though the largest of them is not."""
    (x0, first), (x1, second) = sorted((a, b), key=lambda each: each[0])
    overhead = (second.needed_bytes - first.needed_bytes) / (second.total_bytes - first.total_bytes or math.inf) or 1
    room_bytes = second.total_bytes + (budget_bytes - second.needed_bytes) / overhead
    return min(
        (
            x1 + (room_bytes - high.peak_bytes) * (x1 - x0) / (high.peak_bytes - low.peak_bytes)
            for low, high in zip(first.stages, second.stages, strict=True)
            if high.peak_bytes > low.peak_bytes
        ),
        default=math.inf,
    )


def longest(predict: Predict, variant: Variant, budget_bytes: int, most_tokens: int) -> Job[int]:
    """A length that was itself traced and fits, or 0."""
    seen = [(variant.tokens, (yield from predict(variant)))]
    if seen[0][1].stages[-1].peak_bytes > budget_bytes:  # The optimizer's step is the same at any length.
        return 0
    fitting, too_long = 1, most_tokens + 1
    for _ in range(_MOST_TRIES):
        tokens, footprint = seen[-1]
        fits = footprint.needed_bytes <= budget_bytes
        fitting, too_long = (tokens, too_long) if fits else (fitting, tokens)
        guess = tokens * (2 if fits else 0.5)
        if len(seen) > 1:
            guess = _crossing(seen[-2], seen[-1], budget_bytes)
        guess = _rounded_down(min(max(guess, 2), most_tokens))
        if guess >= too_long:
            guess = _rounded_down(too_long - 1 if guess == too_long else (fitting + too_long) / 2)
        if guess <= fitting:
            if fits or fitting == 1:
                break
            guess = _rounded_down((fitting + too_long) / 2)
        seen.append((guess, (yield from predict(replace(variant, tokens=guess)))))
    return max((tokens for tokens, footprint in seen if footprint.needed_bytes <= budget_bytes), default=0)


def _by_recomputation(variant: Variant, *, can_checkpoint: bool) -> Iterator[Variant]:
    """Tiling repeats two of a layer's products, and checkpointing nearly all."""
    plain = replace(variant, checkpointing=False, tiled=False)
    most = replace(plain, checkpointing=can_checkpoint, tiled=True)
    for batch in dict.fromkeys((variant.batch, 1)):
        for each in dict.fromkeys(
            (plain, replace(plain, tiled=True), most, replace(most, chunk_tokens=_SMALL_CHUNK_TOKENS))
        ):
            yield replace(each, batch=batch)


def lightest(predict: Predict, variant: Variant, budget_bytes: int, *, can_checkpoint: bool) -> Job[Variant | None]:
    if (yield from predict(variant)).stages[-1].peak_bytes > budget_bytes:
        return None
    for candidate in _by_recomputation(variant, can_checkpoint=can_checkpoint):
        if (yield from predict(candidate)).needed_bytes <= budget_bytes:
            return candidate
    return None
