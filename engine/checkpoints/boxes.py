"""Describes a range of a flattened tensor in the tensor's own dimensions."""

import math
from collections.abc import Iterator

Box = tuple[range, ...]
"""A range of indices in each dimension."""


def boxes(shape: tuple[int, ...], start: int, stop: int) -> Iterator[Box]:
    """Divide the row-major positions from `start` to `stop` into a few contiguous boxes, in order."""
    if not shape:
        yield from [()] * (stop - start)
        return
    strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    while start < stop:
        index = [start // stride % size for stride, size in zip(strides, shape, strict=True)]
        dim = next(dim for dim, stride in enumerate(strides) if not start % stride and stride <= stop - start)
        count = min((stop - start) // strides[dim], shape[dim] - index[dim])
        outer = (range(at, at + 1) for at in index[:dim])
        yield (*outer, range(index[dim], index[dim] + count), *map(range, shape[dim + 1 :]))
        start += count * strides[dim]
