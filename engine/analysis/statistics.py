"""One tensor's figures, histogram and heat map. NaN and Inf are counted, and left out of everything else."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.api.events import Event, Job
from weighbridge.engine.api.results.analysis import TensorStatistics
from weighbridge.engine.checkpoints.checkpoint import JoinedTensor
from weighbridge.engine.checkpoints.values import BLOCK_ELEMENTS, number_blocks

_BINS = 64
_MOST_CELLS = (64, 96)
Advance = Callable[[float], Event]
"""Reports that this share of the tensor has been read once more."""


def finite_only(block: NDArray[Any]) -> NDArray[np.float64]:
    finite = np.isfinite(block)
    return (block if finite.all() else block[finite]).astype(np.float64)


def norm_of(values: NDArray[np.float64]) -> float:
    """Scaled first where the squares would overflow, as a damaged float64's can."""
    with np.errstate(over="ignore"):
        if math.isfinite(square := float(np.einsum("i,i", values, values))):
            return math.sqrt(square)
    largest = float(np.abs(values).max())
    return min(largest * norm_of(values / largest), float(np.finfo(np.float64).max))


class _HeatMap:
    """Each cell has the largest magnitude that falls in it, so that one outlier is not averaged away."""

    def __init__(self, tensor: JoinedTensor) -> None:
        self._width = tensor.shape[-1] if tensor.shape and tensor.elements else 1
        self._height = max(tensor.elements // self._width, 1)
        self.cells = np.zeros(tuple(map(min, _MOST_CELLS, (self._height, self._width))))
        self._lefts = -(np.arange(self.cells.shape[1]) * self._width // -self.cells.shape[1])
        self._position = 0

    def add(self, block: NDArray[Any]) -> None:
        sizes, (rows, columns) = np.abs(block), self.cells.shape
        at, self._position = self._position, self._position + block.size
        with np.errstate(invalid="ignore"):
            if self._width <= BLOCK_ELEMENTS:  # Whole rows.
                by_row = np.maximum.reduceat(sizes.reshape(-1, self._width), self._lefts, axis=1)
                np.maximum.at(self.cells, (at // self._width + np.arange(len(by_row))) * rows // self._height, by_row)
            else:
                row, column = np.divmod(np.arange(at, self._position), self._width)
                np.maximum.at(self.cells, (row * rows // self._height, column * columns // self._width), sizes)


def statistics(tensor: JoinedTensor, advance: Advance) -> Job[TensorStatistics]:
    """Two passes: the histogram and the deviation need the range and the mean."""
    heat, low, high, count, zeros, mean = _HeatMap(tensor), math.inf, -math.inf, 0, 0, 0.0
    for block in number_blocks(tensor):
        heat.add(block)
        if (values := finite_only(block)).size:
            low, high, count = min(low, float(values.min())), max(high, float(values.max())), count + values.size
            zeros += values.size - int(np.count_nonzero(values))
            mean += (float((values / values.size).sum()) - mean) * (values.size / count)
        yield advance(block.size / tensor.elements)

    histogram, spread = np.zeros(_BINS, np.int64), 0.0
    for block in number_blocks(tensor) if count else ():
        halves = finite_only(block) / 2  # So that no difference overflows.
        spread = math.hypot(spread, 2 * norm_of((halves - mean / 2) / math.sqrt(count)))
        shares = (halves - low / 2) / (high / 2 - low / 2) if high / 2 > low / 2 else np.full(halves.size, 0.5)
        histogram += np.bincount(np.minimum(shares * _BINS, _BINS - 1).astype(np.intp), minlength=_BINS)
        yield advance(block.size / tensor.elements)
    figures: Any = (low, high, mean, spread, zeros / tensor.elements) if count else (None,) * 5
    cells = tuple(tuple(float(f"{cell:.3g}") if cell < 1e308 else None for cell in row) for row in heat.cells)
    counts = tuple(histogram.tolist())
    return TensorStatistics(
        tensor.name, tensor.shape, tensor.dtype.name, tensor.elements - count, counts, cells, *figures
    )
