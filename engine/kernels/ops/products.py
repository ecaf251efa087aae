"""Matrix products into existing buffers."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from weighbridge.engine.kernels.common.chunks import split
from weighbridge.engine.kernels.common.precision import Precision, onednn_linear
from weighbridge.engine.util.integers import ceil_div

# Weights are cast, and 16-bit gradients summed, one tile at a time. The CPU's stays in cache.
_CPU_TILE, _GPU_TILE = (1024, 1024), (4096, 8192)


def _tile_shape(precision: Precision, shape: tuple[int, int]) -> tuple[int, int]:
    """Even steps, so that no sliver is left at the end."""
    most_rows, most_columns = _CPU_TILE if precision.device_type == "cpu" else _GPU_TILE
    columns = _even_step(shape[1], most_columns)
    return _even_step(shape[0], most_rows * most_columns // columns), columns


def _even_step(length: int, most: int) -> int:
    return ceil_div(length, ceil_div(length, most))


def _tile_elements(precision: Precision, shapes: list[tuple[int, int]]) -> int:
    return max((rows * columns for rows, columns in (_tile_shape(precision, shape) for shape in shapes)), default=0)


def tile_bytes(precision: Precision, tiled_shapes: list[tuple[int, int]]) -> int:
    """The scratch that `Products` holds for weights of these shapes."""
    return _tile_elements(precision, tiled_shapes) * precision.work.itemsize


def passing_bytes(precision: Precision, shape: tuple[int, int], tokens: int, *, trained: bool) -> int:
    """What one product allocates on the CPU, where oneDNN does all those in 16 bits too."""
    rows, columns = _tile_shape(precision, shape)
    # Measured: each thread packs its operands in up to 200 KiB, and in 1.7 MiB for a long chunk.
    packing_bytes = torch.get_num_threads() * ((200 if tokens < 1024 else 1700) << 10)
    if precision.onednn:  # It makes its own copy of a tile's result, and of each operand that has gaps.
        return packing_bytes + (tokens * (rows + columns) + trained * rows * columns) * precision.work.itemsize
    if precision.device_type == "cpu" and precision.work != precision.sums:  # A tile is cast to be added to the sums.
        return max(packing_bytes, trained * rows * columns * precision.sums.itemsize)
    return 0


class Products:
    """Owns the one tile of scratch that all the products of a pass share."""

    def __init__(self, precision: Precision, device: torch.device, tiled_shapes: list[tuple[int, int]]) -> None:
        self.precision = precision
        self._device = device
        self._scratch = self.buffer(_tile_elements(precision, tiled_shapes))

    def buffer(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=self.precision.work, device=self._device)

    def operand(self, rows: Tensor) -> Tensor:
        """The rows themselves where they will do, and otherwise a copy."""
        is_ready = rows.dtype == self.precision.work and rows.is_contiguous()
        return rows if is_ready else self.buffer(*rows.shape).copy_(rows)

    def forward(self, x: Tensor, weight: Tensor, out: Tensor) -> None:
        """out = x · weightᵀ"""
        for rows, columns, tile in self._weight_tiles(weight):
            self._multiply(x[:, columns], tile.T, out[:, rows], add=bool(columns.start))

    def backward(self, grad: Tensor, weight: Tensor, out: Tensor, *, add: bool) -> None:
        """out = grad · weight, or += with `add`"""
        for rows, columns, tile in self._weight_tiles(weight):
            self._multiply(grad[:, rows], tile, out[:, columns], add=add or bool(rows.start))

    def add_weight_grad(self, grad: Tensor, x: Tensor, total: Tensor) -> None:
        """total += gradᵀ · x"""
        if total.dtype != x.dtype:
            for rows, columns, tile in self._tiles(total):
                total[rows, columns].add_(torch.mm(grad[:, rows].T, x[:, columns], out=tile))
        elif self.precision.onednn:
            for rows, columns, _ in self._tiles(total):
                self._multiply(grad[:, rows].T, x[:, columns], total[rows, columns], add=True)
        else:
            total.addmm_(grad.T, x)

    def _multiply(self, a: Tensor, b: Tensor, out: Tensor, *, add: bool) -> None:
        if self.precision.onednn:
            dense = b.T if b.T.is_contiguous() else b.contiguous().T  # With gaps, it is a thousand times as slow.
            (out.add_ if add else out.copy_)(onednn_linear(a, dense))
        else:
            out.addmm_(a, b, beta=int(add))

    def _weight_tiles(self, weight: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
        if weight.dtype == self.precision.work and not self.precision.onednn:
            yield slice(None), slice(None), weight
        else:
            yield from (
                (rows, columns, tile.copy_(weight[rows, columns])) for rows, columns, tile in self._tiles(weight)
            )

    def _tiles(self, weight: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
        """The blocks that cover `weight`, each with a piece of scratch of its shape."""
        height, width = weight.shape
        most_rows, most_columns = _tile_shape(self.precision, (height, width))
        for rows, columns in itertools.product(split(height, most_rows), split(width, most_columns)):
            shape = (rows.stop - rows.start, columns.stop - columns.start)
            yield rows, columns, self._scratch[: shape[0] * shape[1]].view(shape)
