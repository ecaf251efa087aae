"""How far a run can grow within its budget, and which cards it fits on."""

import math
from collections.abc import Callable
from dataclasses import replace

from weighbridge.engine.api import cards
from weighbridge.engine.api.cards import Card
from weighbridge.engine.training.run import MAX_TOKENS_IN_A_BATCH, Run, runs_flash_attention
from weighbridge.engine.training.simulate.simulation import capacity_bytes
from weighbridge.engine.training.simulate.usage import Usage
from weighbridge.engine.training.step.models import max_positions

from .planner import Planner

_MAX_TRIES = 12
_PRECISION = 0.01
_FIRST_STEP_BACK = 0.02


def longest_tokens(planner: Planner, run: Run) -> int:
    """Return the longest sequence that fits, to within 1%, or 0. That length has itself been traced."""
    sizes = range(2, max_tokens(planner, run) + 1)
    return _largest(planner, lambda tokens: replace(run, tokens=tokens), run.tokens, sizes)


def max_tokens(planner: Planner, run: Run) -> int:
    """Return the longest sequence worth trying. A model with learned positions cannot run past the end of its table."""
    positions = max_positions(planner.predictor.config) or run.max_tokens
    return min(max(positions, run.tokens), run.max_tokens)


def largest_batch(planner: Planner, run: Run) -> int:
    """Return the largest batch of this length that fits, or 0."""
    sizes = range(1, MAX_TOKENS_IN_A_BATCH // run.tokens + 1)
    return _largest(planner, lambda batch: replace(run, batch=batch, padded=run.padding_at(batch)), run.batch, sizes)


def cards_that_fit(planner: Planner, run: Run) -> tuple[str, ...]:
    """Return the names of the known cards that support the run and have enough memory for it.

    Each card is planned with the attention kernel that would run on that card.
    """
    every = (cards.card_named(name, run.card.platform if run.card else None) for name in cards.names())
    runs = (replace(run, card=card, budget_bytes=card.usable_bytes) for card in every if _can_train(card, run))
    return tuple(each.card.name for each in runs if each.card and planner.fits(each))


def _can_train(card: Card, run: Run) -> bool:
    """Return whether the card supports the run's dtype, attention and number of GPUs.

    A Mac has only one GPU, and a card that only emulates bfloat16 is too slow to count as supporting it.
    """
    has_dtype = card.abilities.bfloat16 or run.dtype != "bfloat16"
    has_attention = run.attention != "flash" or runs_flash_attention(card)
    return has_dtype and has_attention and (run.gpus == 1 or card.platform != "macos")


def _largest(planner: Planner, run_at: Callable[[int], Run], start: int, sizes: range) -> int:
    """Search `sizes` for the largest at which the run fits.

    The allocated peak is close to linear in the size, which gives a good upper bound. Fragmentation puts the real limit
    somewhat below that, so the search steps back ever further until the run fits, and then bisects.
    """
    capacity = capacity_bytes(run_at(start))
    fitting, too_large = sizes.start - 1, sizes.stop
    size, step_back, seen = start, _FIRST_STEP_BACK, list[tuple[int, Usage]]()
    for _ in range(_MAX_TRIES):
        usage = planner.simulate(run_at(size)).requested
        if usage.stages["optimizer", None] > capacity and not run_at(size).keep_outputs:  # No size changes that.
            return 0
        seen.append((size, usage))
        if fits := planner.fits(run_at(size)):
            fitting = size
        else:
            too_large = size
        if too_large - fitting <= max(1, _PRECISION * fitting):
            break
        guess = size * (2 if fits else 0.5) if len(seen) == 1 else _size_that_fills(capacity, *seen[-2:])
        if guess >= too_large == sizes.stop:  # Memory may not be what sets the limit.
            size = sizes[-1]
            continue
        guess *= 1 - _PRECISION / 2
        if guess >= too_large * (1 - _PRECISION):
            guess, step_back = too_large * (1 - step_back), 2 * step_back
        if guess <= fitting * (1 + _PRECISION):
            guess = fitting * (1 + _PRECISION) if too_large > 1.2 * fitting else (fitting + too_large) / 2
        size = min(max(_round_down(guess), fitting + 1), too_large - 1)
    return fitting if fitting in sizes else 0


def _size_that_fills(capacity: int, first: tuple[int, Usage], second: tuple[int, Usage]) -> float:
    """Estimate the sequence length or batch size at which the allocated peak reaches `capacity` bytes.

    `first` and `second` are two sizes, each with its memory use. Each stage is extrapolated separately, because a
    stage's peak is nearly linear in the size, while the overall peak is not.
    """
    (x0, low), (x1, high) = sorted((first, second), key=lambda each: each[0])
    lines = [(low.stages[stage], high.stages[stage]) for stage in low.stages.keys() & high.stages.keys()]
    lines.append((low.evaluation_bytes or 0, high.evaluation_bytes or 0))
    return min((x1 + (capacity - y1) * (x1 - x0) / (y1 - y0) for y0, y1 in lines if y1 > y0), default=math.inf)


def _round_down(size: float) -> int:
    """Round down by less than 0.4%, to a multiple of a power of two."""
    grain = 1 << max(int(math.log2(max(size, 1))) - 8, 0)
    return int(size) // grain * grain
