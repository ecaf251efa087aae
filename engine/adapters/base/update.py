"""W + ΔW in float32, a block of rows at a time."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from weighbridge.engine.adapters.adapter import Module
from weighbridge.engine.adapters.arrays import Floats
from weighbridge.engine.util.integers import ceil_div

from .base_model import Weight


class Update:
    """Rows are those of the weight as it is stored, with the experts' one below another."""

    def __init__(self, module: Module, weight: Weight) -> None:
        a, b = (each.astype(np.float32, copy=False) for each in module.factors())
        b = b * np.float32(1 if module.scale is None else module.scale)
        self._left, self._right = (a.swapaxes(1, 2), b.swapaxes(1, 2)) if weight.is_transposed else (b, a)
        self._magnitude, self._units_are_columns = module.magnitude, weight.is_transposed

    def delta(self, start: int, stop: int) -> Floats:
        height = self._left.shape[1]
        parts = [
            self._left[expert, max(start - expert * height, 0) : stop - expert * height] @ self._right[expert]
            for expert in range(start // height, ceil_div(stop, height))
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def applied(self, blocks: Callable[[], Iterable[Floats]], start: int = 0) -> Iterator[Floats]:
        """DoRA then brings each output unit to its trained length, which for columns takes a first pass."""
        if self._magnitude is None:
            yield from self._sums(blocks(), start)
            return
        lengths = self._magnitude.read().reshape(-1).astype(np.float32)
        if self._units_are_columns:
            squares = sum(np.square(rows, dtype=np.float64).sum(axis=0) for rows in self._sums(blocks(), start))
            factors = (lengths / np.sqrt(squares)).astype(np.float32)
            yield from (rows * factors for rows in self._sums(blocks(), start))
            return
        for rows in self._sums(blocks(), start):
            yield rows * (lengths[start : start + len(rows)] / np.linalg.norm(rows, axis=1))[:, None]
            start += len(rows)

    def _sums(self, blocks: Iterable[Floats], start: int) -> Iterator[Floats]:
        for rows in blocks:
            total = self.delta(start, start + len(rows))
            start += len(rows)
            total += rows
            yield total
