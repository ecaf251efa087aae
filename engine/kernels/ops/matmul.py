"""Matrix multiplications that write into existing buffers, and cast weights one tile at a time where needed."""

import itertools
from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor

from weighbridge.engine.kernels.common.chunks import ALIGNMENT, split
from weighbridge.engine.kernels.common.dry_run import first_if_dry_run
from weighbridge.engine.kernels.common.precision import Precision, onednn_linear
from weighbridge.engine.util.integers import ceil_div, rounded_up

# The largest tile, as (rows, columns). Weights are cast, and 16-bit gradients summed, one tile at a time.
# The CPU's tile is small enough to stay in its cache.
_CPU_TILE, _GPU_TILE = (1024, 1024), (4096, 8192)


def _tile_shape(precision: Precision, shape: tuple[int, int]) -> tuple[int, int]:
    """Return the tile shape for a weight. The tiles are of nearly equal size, so that the last is not tiny."""
    max_rows, max_columns = _CPU_TILE if precision.device_type == "cpu" else _GPU_TILE
    alignment = 1 if precision.device_type == "cpu" else ALIGNMENT
    columns = _even_step(shape[1], max_columns, alignment)
    return _even_step(shape[0], max_rows * max_columns // columns, alignment), columns


def _even_step(length: int, max_step: int, alignment: int) -> int:
    """Return the aligned step that splits `length` into the fewest nearly equal pieces of about `max_step` at most."""
    return min(length, rounded_up(ceil_div(length, ceil_div(length, max_step)), alignment))


@cache
def _sums_in_place(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether the device can add a 16-bit product to a float32 matrix in place, by trying it.

    That takes sm_80 or later, and a recent torch: the first with `out_dtype` refuse a float32 addend.
    """
    if device.type != "cuda":
        return False
    total, ones = (torch.ones(16, 16, dtype=each, device=device) for each in (torch.float32, dtype))
    try:
        torch.addmm(total, ones, ones, out_dtype=torch.float32, out=total)
    except (TypeError, RuntimeError):
        return False
    return bool((total == 17).all())


def _tile_elements(precision: Precision, shapes: list[tuple[int, int]]) -> int:
    return max((rows * columns for rows, columns in (_tile_shape(precision, shape) for shape in shapes)), default=0)


def tile_bytes(precision: Precision, tiled_shapes: list[tuple[int, int]]) -> int:
    """Return the size of the scratch tile that `Matmuls` allocates for weights of these shapes."""
    return _tile_elements(precision, tiled_shapes) * precision.work_dtype.itemsize


def temporary_bytes(precision: Precision, shape: tuple[int, int], tokens: int, *, trained: bool) -> int:
    """Return the temporary memory of one matmul on a CPU, or 0 on a GPU.

    It is oneDNN that allocates it, and torch uses oneDNN for every 16-bit matmul on a CPU.
    """
    rows, columns = _tile_shape(precision, shape)
    # Measured: each thread packs its operands in up to 200 KiB, and in 1.7 MiB for a long chunk.
    packing_bytes = torch.get_num_threads() * ((200 if tokens < 1024 else 1700) << 10)
    if precision.onednn:  # oneDNN allocates each tile's result, and copies each non-contiguous operand.
        return packing_bytes + (tokens * (rows + columns) + trained * rows * columns) * precision.work_dtype.itemsize
    if precision.device_type == "cpu" and precision.work_dtype != precision.sum_dtype:  # Summing casts a gradient tile.
        return max(packing_bytes, trained * rows * columns * precision.sum_dtype.itemsize)
    return 0


class Matmuls:
    """Runs the matmuls of one forward or backward pass, which all share one scratch tile."""

    def __init__(self, precision: Precision, device: torch.device, tiled_shapes: list[tuple[int, int]]) -> None:
        self.precision = precision
        self._device = device
        self._scratch = self.buffer(_tile_elements(precision, tiled_shapes))

    def buffer(self, *shape: int) -> Tensor:
        """Allocate an uninitialised tensor in the working dtype."""
        return torch.empty(shape, dtype=self.precision.work_dtype, device=self._device)

    def operand(self, rows: Tensor) -> Tensor:
        """Return `rows` as a contiguous tensor in the working dtype, copying only if needed."""
        is_ready = rows.dtype == self.precision.work_dtype and rows.is_contiguous()
        return rows if is_ready else self.buffer(*rows.shape).copy_(rows)

    def forward(self, x: Tensor, weight: Tensor, out: Tensor) -> None:
        """Compute out = x · weightᵀ."""
        for rows, columns, tile in first_if_dry_run(self._weight_tiles(weight)):
            self._multiply(x[:, columns], tile.T, out[:, rows], add=bool(columns.start))

    def backward(self, grad: Tensor, weight: Tensor, out: Tensor, *, add: bool) -> None:
        """Compute out = grad · weight or, with `add`, out += grad · weight."""
        for rows, columns, tile in first_if_dry_run(self._weight_tiles(weight)):
            self._multiply(grad[:, rows], tile, out[:, columns], add=add or bool(rows.start))

    def add_weight_grad(self, grad: Tensor, x: Tensor, total: Tensor) -> None:
        """Compute total += gradᵀ · x."""
        if total.dtype != x.dtype and _sums_in_place(x.device, x.dtype):
            torch.addmm(total, grad.T, x, out_dtype=total.dtype, out=total)
        elif total.dtype != x.dtype:
            for rows, columns, tile in first_if_dry_run(self._tiles(total)):
                total[rows, columns].add_(torch.mm(grad[:, rows].T, x[:, columns], out=tile))
        elif self.precision.onednn:
            for rows, columns, _ in first_if_dry_run(self._tiles(total)):
                self._multiply(grad[:, rows].T, x[:, columns], total[rows, columns], add=True)
        else:
            total.addmm_(grad.T, x)

    def _multiply(self, a: Tensor, b: Tensor, out: Tensor, *, add: bool) -> None:
        if self.precision.onednn:
            dense = b.T if b.T.is_contiguous() else b.contiguous().T  # A non-contiguous weight is 1,000× slower.
            (out.add_ if add else out.copy_)(onednn_linear(a, dense))
        else:
            out.addmm_(a, b, beta=int(add))

    def _weight_tiles(self, weight: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
        """Yield the weight in the working dtype: whole if it is usable as it is, and otherwise tile by tile."""
        if weight.dtype == self.precision.work_dtype and not self.precision.onednn:
            yield slice(None), slice(None), weight
        else:
            yield from (
                (rows, columns, tile.copy_(weight[rows, columns])) for rows, columns, tile in self._tiles(weight)
            )

    def _tiles(self, weight: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
        """Yield the rows and columns of each tile of `weight`, with a view of the scratch buffer in its shape."""
        height, width = weight.shape
        max_rows, max_columns = _tile_shape(self.precision, (height, width))
        for rows, columns in itertools.product(split(height, max_rows), split(width, max_columns)):
            shape = (rows.stop - rows.start, columns.stop - columns.start)
            yield rows, columns, self._scratch[: shape[0] * shape[1]].view(shape)
