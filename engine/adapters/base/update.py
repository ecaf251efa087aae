"""Computes a LoRA update ΔW, and the merged weight W + ΔW, in float32 and one block of rows at a time."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from weighbridge.engine.adapters.adapter import LoraModule
from weighbridge.engine.adapters.arrays import Floats
from weighbridge.engine.util.integers import ceil_div

from .base_model import BaseWeight


class WeightUpdate:
    """One module's update to one base weight. Rows are counted as the weight is stored, expert after expert."""

    def __init__(self, module: LoraModule, weight: BaseWeight) -> None:
        a, b = (factor.astype(np.float32, copy=False) for factor in module.read_factors())
        b = b * np.float32(1 if module.scale is None else module.scale)
        self._left, self._right = (a.swapaxes(1, 2), b.swapaxes(1, 2)) if weight.is_transposed else (b, a)
        self._magnitude, self._outputs_are_columns = module.magnitude, weight.is_transposed

    def delta_rows(self, start: int, stop: int) -> Floats:
        """Return the rows of ΔW from `start` up to `stop`, without DoRA's rescaling."""
        height = self._left.shape[1]
        by_expert = [
            self._left[expert, max(start - expert * height, 0) : stop - expert * height] @ self._right[expert]
            for expert in range(start // height, ceil_div(stop, height))
        ]
        return by_expert[0] if len(by_expert) == 1 else np.concatenate(by_expert)

    def merged_blocks(self, read_blocks: Callable[[], Iterable[Floats]], start: int = 0) -> Iterator[Floats]:
        """Yield W + ΔW for the blocks of W that `read_blocks` gives, the first of which begins at row `start`.

        For DoRA, each output unit is then rescaled to its trained magnitude. If the units are columns, W is read twice.
        """
        if self._magnitude is None:
            yield from self._add_delta(read_blocks(), start)
            return
        magnitudes = self._magnitude.read().reshape(-1).astype(np.float32)
        if self._outputs_are_columns:
            first_pass = self._add_delta(read_blocks(), start)
            squared_norms = sum(np.square(rows, dtype=np.float64).sum(axis=0) for rows in first_pass)
            column_scales = (magnitudes / np.sqrt(squared_norms)).astype(np.float32)
            yield from (rows * column_scales for rows in self._add_delta(read_blocks(), start))
            return
        for rows in self._add_delta(read_blocks(), start):
            yield rows * (magnitudes[start : start + len(rows)] / np.linalg.norm(rows, axis=1))[:, None]
            start += len(rows)

    def _add_delta(self, blocks: Iterable[Floats], start: int) -> Iterator[Floats]:
        for rows in blocks:
            merged = self.delta_rows(start, start + len(rows))
            start += len(rows)
            merged += rows
            yield merged
