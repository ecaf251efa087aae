"""The whole model's memory through a step, from the trace of a few of its layers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from .tracer import Allocation, Category, StageKey

CATEGORIES: tuple[Category, ...] = get_args(Category)
Amounts = NDArray[Any]
"""Bytes, for each category."""
Changes = Sequence[tuple[Allocation, int]]


class _Profile(NamedTuple):
    peak: Amounts
    net: Amounts
    once: Amounts
    """What only the stage's last turn frees."""


def amounts(**sizes: float) -> Amounts:
    return np.array([sizes.get(category, 0) for category in CATEGORIES], float)


def _turns(counts: Counter[int], layer: int | None) -> int:
    return 1 if layer is None else counts.get(layer, 1)


def _profile(key: StageKey, changes: Changes, counts: Counter[int], shares: Amounts) -> _Profile:
    """What a layer makes and something else frees, such as autocast's casts, is freed for every layer like it."""
    deltas, once = np.zeros((len(changes) + 1, len(CATEGORIES))), amounts()
    for row, (allocation, sign) in enumerate(changes, 1):
        column, owner = CATEGORIES.index(allocation.category), allocation.born[1]
        is_foreign = sign < 0 and owner != key[1] and not allocation.is_handed_on
        size_bytes = sign * allocation.size_bytes * (_turns(counts, owner) if is_foreign else 1)
        if is_foreign and _turns(counts, key[1]) > 1:
            once[column] += size_bytes
        else:
            deltas[row, column] += size_bytes
    live = deltas.cumsum(axis=0) * shares
    return _Profile(live[live.sum(axis=1).argmax()], live[-1], once * shares)


def replay(
    traced: dict[StageKey, list[tuple[Allocation, int]]], leaders: list[int], start: Amounts, shares: Amounts
) -> Iterator[tuple[StageKey, Amounts]]:
    """Each stage of forward and backward, with what is held at its peak. `shares` is this device's of each category."""
    counts = Counter(leaders)
    profiles = {key: _profile(key, changes, counts, shares) for key, changes in traced.items()}
    layers = list(enumerate(leaders))
    order: list[tuple[StageKey, list[StageKey]]] = [(("forward", None), [("forward", None)])]
    order += [(("forward", n), [("forward", each) for each in dict.fromkeys((leader, n))]) for n, leader in layers]
    order += [(("loss", None), [("loss", None)])]
    order += [(("backward", n), [("backward", leader)]) for n, leader in reversed(layers)]
    order += [(("backward", None), [("backward", None)])]
    turns_left = Counter(source for _, sources in order for source in sources)
    live = start
    for key, sources in order:
        peaks = []
        for source in filter(profiles.__contains__, sources):
            profile, turns_left[source] = profiles[source], turns_left[source] - 1
            peaks.append(live + profile.peak)
            live = live + profile.net + profile.once * (not turns_left[source])
        if peaks:
            yield key, max(peaks, key=np.sum)
