"""Computes one tensor's statistics, histogram and heat map. NaN and Inf are counted, but otherwise left out."""

import difflib
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.events import Event, Job
from weighbridge.engine.api.results.analysis import TensorStatistics
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor
from weighbridge.engine.checkpoints.values import BLOCK_ELEMENTS, value_blocks
from weighbridge.engine.runtime.progress import ShardProgress
from weighbridge.engine.util.units import abbreviated_list

_BINS = 64
_MAX_HEAT_MAP_SHAPE = (64, 96)


def describe_tensor(checkpoint: Checkpoint, name: str, file: str | None) -> Job[TensorStatistics]:
    """Compute the statistics of the tensor called `name`. `file` chooses among several tensors of that name."""
    tensor = _find_tensor(checkpoint, name, file)
    require_all_pieces(checkpoint, [tensor])
    progress = ShardProgress("Measuring", [(tensor.file, 2 * tensor.size_bytes)])
    yield progress.plan
    yield progress.start()
    result = yield from _statistics(tensor, lambda share: progress.advance(round(share * tensor.size_bytes)))
    yield from progress.finish()
    return result


def _find_tensor(checkpoint: Checkpoint, name: str, file: str | None) -> JoinedTensor:
    if found := [tensor for tensor in checkpoint.tensors if tensor.name == name and file in (None, tensor.file)]:
        return found[0]
    checkpoint.require_readable()
    names = list(checkpoint.by_name)
    similar = [each for each in names if name in each] or difflib.get_close_matches(name, names[:5000])
    remedy = f"Did you mean {abbreviated_list(similar)}?" if similar else "`weighbridge inspect` lists the names."
    raise BadRequest(f"There is no tensor named {name}.", file=checkpoint.path, tensor=name, remedy=remedy)


def require_all_pieces(checkpoint: Checkpoint, tensors: Iterable[JoinedTensor]) -> None:
    """Raise if a piece of a tensor may be missing: one of `tensors` spans shards, and a shard is unreadable."""
    if any(len(tensor.pieces) > 1 or not tensor.is_complete for tensor in tensors):
        checkpoint.require_readable()


def finite_values(block: NDArray[Any]) -> NDArray[np.float64]:
    """Return the block's finite values, as float64."""
    finite = np.isfinite(block)
    return (block if finite.all() else block[finite]).astype(np.float64)


def safe_norm(values: NDArray[np.float64]) -> float:
    """Return the L2 norm, without overflowing on huge values such as those of a damaged float64 tensor."""
    with np.errstate(over="ignore"):
        if math.isfinite(square := float(np.einsum("i,i", values, values))):
            return math.sqrt(square)
    largest = float(np.abs(values).max())
    return min(largest * safe_norm(values / largest), float(np.finfo(np.float64).max))


class _HeatMap:
    """A small grid over a tensor. Each cell holds the largest magnitude in it, so an outlier is not averaged away."""

    def __init__(self, tensor: JoinedTensor) -> None:
        self._width = tensor.shape[-1] if tensor.shape and tensor.elements else 1
        self._height = max(tensor.elements // self._width, 1)
        self.cells = np.zeros(tuple(map(min, _MAX_HEAT_MAP_SHAPE, (self._height, self._width))))
        self._column_starts = -(np.arange(self.cells.shape[1]) * self._width // -self.cells.shape[1])
        self._position = 0

    def add(self, block: NDArray[Any]) -> None:
        """Include the tensor's next block of values, in row-major order."""
        magnitudes, (rows, columns) = np.abs(block), self.cells.shape
        start, self._position = self._position, self._position + block.size
        with np.errstate(invalid="ignore"):
            if self._width <= BLOCK_ELEMENTS:  # Whole rows.
                by_row = np.maximum.reduceat(magnitudes.reshape(-1, self._width), self._column_starts, axis=1)
                np.maximum.at(
                    self.cells, (start // self._width + np.arange(len(by_row))) * rows // self._height, by_row
                )
            else:
                row, column = np.divmod(np.arange(start, self._position), self._width)
                np.maximum.at(self.cells, (row * rows // self._height, column * columns // self._width), magnitudes)


def _statistics(tensor: JoinedTensor, advance: Callable[[float], Event]) -> Job[TensorStatistics]:
    """Compute the statistics in two passes, because the histogram and the deviation need the range and the mean.

    `advance` makes a progress event from the fraction of the tensor that has just been read.
    """
    heat_map, low, high, count, zeros, mean = _HeatMap(tensor), math.inf, -math.inf, 0, 0, 0.0
    for block in value_blocks(tensor):
        heat_map.add(block)
        if (values := finite_values(block)).size:
            low, high, count = min(low, float(values.min())), max(high, float(values.max())), count + values.size
            zeros += values.size - int(np.count_nonzero(values))
            mean += (float((values / values.size).sum()) - mean) * (values.size / count)
        yield advance(block.size / tensor.elements)

    histogram, deviation = np.zeros(_BINS, np.int64), 0.0
    for block in value_blocks(tensor) if count else ():
        halves = finite_values(block) / 2  # So that no difference overflows.
        deviation = math.hypot(deviation, 2 * safe_norm((halves - mean / 2) / math.sqrt(count)))
        shares = (halves - low / 2) / (high / 2 - low / 2) if high / 2 > low / 2 else np.full(halves.size, 0.5)
        histogram += np.bincount(np.minimum(shares * _BINS, _BINS - 1).astype(np.intp), minlength=_BINS)
        yield advance(block.size / tensor.elements)
    summary: Any = (low, high, mean, deviation, zeros / tensor.elements) if count else (None,) * 5
    cells = tuple(tuple(float(f"{cell:.3g}") if cell < 1e308 else None for cell in row) for row in heat_map.cells)
    counts = tuple(histogram.tolist())
    return TensorStatistics(
        tensor.name, tensor.shape, tensor.dtype.name, tensor.elements - count, counts, cells, *summary
    )
