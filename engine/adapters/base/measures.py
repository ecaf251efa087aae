"""The size of an update, from r × r matrices, and against the weight that it changes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from weighbridge.engine.adapters.adapter import Module
from weighbridge.engine.adapters.arrays import Floats
from weighbridge.engine.checkpoints.values import numpy_type
from weighbridge.engine.util.units import DTYPES

from .base_model import Weight
from .update import Update

_HALF_VANISHES = 2.0**-25
SLIGHT_LOSS = 0.01
_SAMPLE_ROWS = 16


@dataclass(frozen=True, slots=True)
class Size:
    """`norm` is ‖s·BA‖, and no entry of it passes `bound`. `half_loss` is the share of a factor's norm that float16
    would turn to zero."""

    norm: float
    bound: float
    largest_a: float
    largest_b: float
    half_loss: float

    @property
    def is_zero(self) -> bool:
        return not (self.largest_a and self.largest_b)


@dataclass(frozen=True, slots=True)
class Weighing:
    """`rounding` is the error of cast(W + ΔW) − W as a share of ΔW, on a sample. `norm` is None if it was not read."""

    rounding: float
    norm: float | None = None
    overflows: bool = False


def _grams(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    return (a @ a.swapaxes(1, 2)).astype(np.float64), (b.swapaxes(1, 2) @ b).astype(np.float64)


def size_of(module: Module) -> Size | None:
    """None if a value is not finite."""
    a, b = module.factors()
    largest_a, largest_b = (float(max(each.max(), -each.min())) for each in (a, b))
    if not largest_a + largest_b < 1e60:
        return None
    with np.errstate(all="ignore"):
        h, g = _grams(a, b)
        # ‖BA‖² = Σ (AAᵀ)∘(BᵀB). float32 will do, unless the terms nearly cancel or leave its range.
        if not 1e-30 + np.einsum("eii,eii", h, g) * 0.1 < (h * g).sum() < 1e30:
            h, g = _grams(a.astype(np.float64), b.astype(np.float64))
    scale = 1.0 if module.scale is None else abs(module.scale)
    loss = max(_half_loss(a, np.einsum("eii", h)), _half_loss(b, np.einsum("eii", g)))
    norm, bound = math.sqrt(max((h * g).sum(), 0)), a.shape[1] * largest_a * largest_b
    return Size(scale * norm, scale * bound, largest_a, largest_b, loss)


def _half_loss(factor: Floats, squares: Floats) -> float:
    square = float(np.sum(squares))
    if not square or factor.size * _HALF_VANISHES**2 < SLIGHT_LOSS**2 * square:  # Not even if every value vanished.
        return 0.0
    return math.sqrt(float(np.square(factor[np.abs(factor) <= _HALF_VANISHES], dtype=np.float64).sum()) / square)


def singular_values(module: Module) -> tuple[int, Floats]:
    """Those of s·BA, from the triangles of two thin QRs; with the expert whose update is largest."""
    a, b = (each.astype(np.float64) for each in module.factors())
    left, right = (np.asarray(np.linalg.qr(each, mode="r")) for each in (b, a.swapaxes(1, 2)))
    core = left @ right.swapaxes(1, 2)
    values = np.linalg.svd(core, compute_uv=False) * (1 if module.scale is None else abs(module.scale))
    expert = int(np.square(values).sum(axis=1).argmax())
    return expert, values[expert]


def effective_rank(values: Floats) -> float:
    """The exponential of the entropy of the singular values: k, if k of them are equal and the rest zero."""
    shares = values[values > 0] / (values.sum() or 1)
    return float(np.exp(-(shares * np.log(shares)).sum())) if shares.size else 0.0


def rounding_of(module: Module, weight: Weight, dtype: str | None) -> float:
    source = weight.sources[0]
    rows = next(weight.rows(source))[:_SAMPLE_ROWS]
    with np.errstate(all="ignore"):
        delta = Update(module, weight).delta(0, len(rows)).astype(np.float64)
        kept = (rows + delta).astype(_float_type(dtype or source.dtype.name)).astype(np.float64) - rows
        share = float(np.linalg.norm(kept - delta) / np.linalg.norm(delta))
    return share if math.isfinite(share) else 0.0


def _float_type(name: str) -> np.dtype[Any]:
    return numpy_type(name if name in DTYPES else "float32")


def weigh(module: Module, weight: Weight, size: Size, dtype: str | None) -> Iterator[int | Weighing]:
    """Yields each count of values read, and then the result."""
    square, overflows, start, update = 0.0, False, 0, None
    for source in weight.sources:
        merged_type = _float_type(dtype or source.dtype.name)
        for rows in weight.rows(source):
            with np.errstate(all="ignore"):
                own = float(np.vdot(rows, rows))
                if math.isfinite(own) and not np.isfinite(np.array(math.sqrt(own) + size.bound).astype(merged_type)):
                    update = update or Update(module, weight)
                    overflows |= not np.isfinite(
                        (rows + update.delta(start, start + len(rows))).astype(merged_type)
                    ).all()
            square, start = square + own, start + len(rows)
            yield rows.size
    norm = math.sqrt(square) if 0 < square < math.inf else None
    yield Weighing(rounding_of(module, weight, dtype), norm, overflows)
