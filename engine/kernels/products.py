"""Matrix products into existing buffers, by the fastest route that the processor has."""

import time
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

# On the CPU, weights are cast, and narrow gradients summed, one tile at a time: 2 MiB in float32, which stays in cache.
_TILE_ROWS, _TILE_COLUMNS = 512, 1024


@cache
def cpu_prefers_float32(dtype: torch.dtype) -> bool:
    """Without instructions for a 16-bit type, casting up and multiplying in float32 is 3 to 100 times as fast."""

    def seconds(kind: torch.dtype) -> float:
        a, b = torch.ones(128, 512, dtype=kind, device="cpu"), torch.ones(512, 512, dtype=kind, device="cpu")
        best = float("inf")
        for _ in range(5):
            start = time.perf_counter()
            torch.mm(a, b.T)
            best = min(best, time.perf_counter() - start)
        return best

    with torch.autocast("cpu", enabled=False):
        return dtype.itemsize == 2 and 1.5 * seconds(torch.float32) < seconds(dtype)


@dataclass(frozen=True, slots=True)
class Precision:
    """`io` is the dtype of the results, and `work` that of the products and the chunk buffers."""

    io: torch.dtype
    work: torch.dtype
    device_type: str

    @classmethod
    def choose(cls, dtype: torch.dtype, device_type: str) -> "Precision":
        widen = device_type == "cpu" and dtype.itemsize == 2 and cpu_prefers_float32(dtype)
        return cls(dtype, torch.float32 if widen else dtype, device_type)

    @property
    def sums(self) -> torch.dtype:
        """Gradients are summed over chunks in float32 at least: in bfloat16 the error grows with every chunk."""
        return torch.promote_types(self.work, torch.float32)

    @property
    def widened(self) -> bool:
        return self.work != self.io

    def tile_elements(self, weight_elements: int) -> int:
        """A GPU takes a whole weight at once, since launches cost more there than cache misses."""
        return min(weight_elements, _TILE_ROWS * _TILE_COLUMNS) if self.device_type == "cpu" else weight_elements

    def needs_tile(self, *, trained: bool) -> bool:
        return self.widened or (trained and self.work != self.sums)


class Products:
    """Owns the one tile of scratch that all the products of a pass share."""

    def __init__(self, precision: Precision, device: torch.device, weight_elements: int, *, trained: bool) -> None:
        self.precision = precision
        self._device = device
        elements = precision.tile_elements(weight_elements) if precision.needs_tile(trained=trained) else 0
        self._scratch = self.buffer(elements)

    def buffer(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=self.precision.work, device=self._device)

    def operand(self, weight: Tensor) -> Tensor:
        """Under autocast a weight is cast once for the pass; a widened one is cast tile by tile, as it is used."""
        return weight if self.precision.widened else weight.to(self.precision.work)

    def forward(self, x: Tensor, weight: Tensor, out: Tensor) -> None:
        """out = x · weightᵀ"""
        if weight.dtype == out.dtype:
            torch.mm(x, weight.T, out=out)
            return
        for rows, columns, tile in self._tiles(weight):
            out[:, rows].addmm_(x[:, columns], tile.copy_(weight[rows, columns]).T, beta=int(columns.start > 0))

    def backward(self, grad: Tensor, weight: Tensor, out: Tensor, *, add: bool = False) -> None:
        """out = grad · weight, or += with `add`"""
        if weight.dtype == out.dtype:
            out.addmm_(grad, weight, beta=int(add))
            return
        for rows, columns, tile in self._tiles(weight):
            out[:, columns].addmm_(grad[:, rows], tile.copy_(weight[rows, columns]), beta=int(add or rows.start > 0))

    def add_weight_grad(self, grad: Tensor, x: Tensor, total: Tensor) -> None:
        """total += gradᵀ · x"""
        if total.dtype == x.dtype:
            total.addmm_(grad.T, x)
            return
        for rows, columns, tile in self._tiles(total):
            total[rows, columns].add_(torch.mm(grad[:, rows].T, x[:, columns], out=tile))

    def add_bias_grad(self, grad: Tensor, total: Tensor) -> None:
        """total += grad's rows. To sum in a wider dtype the CPU makes a copy, so it takes a few at a time."""
        copies = grad.is_cpu and grad.dtype != total.dtype
        for rows in grad.split(16) if copies else (grad,):
            total.add_(rows.sum(0, dtype=total.dtype))

    def _tiles(self, weight: Tensor) -> list[tuple[slice, slice, Tensor]]:
        """The blocks that cover `weight`, each with a piece of scratch of its shape."""
        height, width = weight.shape
        if weight.numel() <= self._scratch.numel():
            rows, columns = height, width
        else:
            columns = _even_step(width, _TILE_COLUMNS)
            rows = _even_step(height, self._scratch.numel() // columns)
        tiles = []
        for top in range(0, height, rows):
            for left in range(0, width, columns):
                shape = (min(rows, height - top), min(columns, width - left))
                scratch = self._scratch[: shape[0] * shape[1]].view(shape)
                tiles.append((slice(top, top + rows), slice(left, left + columns), scratch))
        return tiles


def _even_step(length: int, most: int) -> int:
    """A step of at most `most` that leaves no sliver at the end."""
    return -(length // (length // -most))
