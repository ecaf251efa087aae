"""Statistics of a LoRA update ΔW: by itself, from r × r matrices, and compared with the base weight W."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from weighbridge.engine.adapters.adapter import LoraModule
from weighbridge.engine.adapters.arrays import Floats
from weighbridge.engine.checkpoints.values import numpy_type
from weighbridge.engine.util.units import DTYPES

from .base_model import BaseWeight
from .update import WeightUpdate

MAX_HARMLESS_UNDERFLOW = 0.01
"""The share of a factor's norm that float16 may round to zero without a warning."""
_FP16_ROUNDS_TO_ZERO = 2.0**-25
_SAMPLE_ROWS = 16


@dataclass(frozen=True, slots=True)
class UpdateStats:
    """The magnitudes of one module's update and of its factors."""

    norm: float
    """The Frobenius norm of ΔW."""
    entry_bound: float
    """An upper bound on the absolute value of ΔW's entries."""
    max_abs_a: float
    max_abs_b: float
    fp16_underflow: float
    """The share of A's or B's norm, whichever is larger, that float16 would round to zero."""

    @property
    def is_zero(self) -> bool:
        return not (self.max_abs_a and self.max_abs_b)


@dataclass(frozen=True, slots=True)
class MergeStats:
    """What would happen if one module's update were added to its base weight."""

    rounding_error: float
    """The error from rounding W + ΔW to the merged dtype, relative to ΔW, on a sample of rows."""
    weight_norm: float | None = None
    """The Frobenius norm of W. None if W was only sampled, is zero or is not finite."""
    overflows: bool = False
    """Whether W + ΔW is too large for the merged dtype."""


def _gram_matrices(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    return (a @ a.swapaxes(1, 2)).astype(np.float64), (b.swapaxes(1, 2) @ b).astype(np.float64)


def update_stats(module: LoraModule) -> UpdateStats | None:
    """Measure a module's update without forming ΔW. Return None if a factor holds NaN or Inf."""
    a, b = module.read_factors()
    max_abs_a, max_abs_b = (float(max(factor.max(), -factor.min())) for factor in (a, b))
    if not max_abs_a + max_abs_b < 1e60:
        return None
    with np.errstate(all="ignore"):
        gram_a, gram_b = _gram_matrices(a, b)
        # ‖BA‖² = Σ (AAᵀ)∘(BᵀB). float32 is accurate enough, unless the terms nearly cancel or leave its range.
        if not 1e-30 + np.einsum("eii,eii", gram_a, gram_b) * 0.1 < (gram_a * gram_b).sum() < 1e30:
            gram_a, gram_b = _gram_matrices(a.astype(np.float64), b.astype(np.float64))
    scale = 1.0 if module.scale is None else abs(module.scale)
    underflow = max(_fp16_underflow(a, gram_a), _fp16_underflow(b, gram_b))
    norm, entry_bound = math.sqrt(max((gram_a * gram_b).sum(), 0)), a.shape[1] * max_abs_a * max_abs_b
    return UpdateStats(scale * norm, scale * entry_bound, max_abs_a, max_abs_b, underflow)


def _fp16_underflow(factor: Floats, gram: Floats) -> float:
    """Return the share of a factor's norm that float16 would round to zero, or 0 if it cannot be enough to matter."""
    squared_norm = float(np.sum(np.einsum("eii", gram)))
    if not squared_norm or factor.size * _FP16_ROUNDS_TO_ZERO**2 < MAX_HARMLESS_UNDERFLOW**2 * squared_norm:
        return 0.0
    lost = factor[np.abs(factor) <= _FP16_ROUNDS_TO_ZERO]
    return math.sqrt(float(np.square(lost, dtype=np.float64).sum()) / squared_norm)


def rounding_error(module: LoraModule, weight: BaseWeight, dtype: str | None) -> float:
    """Return the error from rounding W + ΔW to `dtype` (by default W's), relative to ΔW, on the first few rows."""
    source = weight.sources[0]
    rows = next(weight.row_blocks(source))[:_SAMPLE_ROWS]
    with np.errstate(all="ignore"):
        delta = WeightUpdate(module, weight).delta_rows(0, len(rows)).astype(np.float64)
        rounded_delta = (rows + delta).astype(_float_type(dtype or source.dtype.name)).astype(np.float64) - rows
        error = float(np.linalg.norm(rounded_delta - delta) / np.linalg.norm(delta))
    return error if math.isfinite(error) else 0.0


def _float_type(name: str) -> np.dtype[Any]:
    return numpy_type(name if name in DTYPES else "float32")


def compare_with_weight(
    module: LoraModule, weight: BaseWeight, stats: UpdateStats, dtype: str | None
) -> Iterator[int | MergeStats]:
    """Read a whole base weight. Yield the number of values in each block, for progress, and last the `MergeStats`."""
    squared_norm, overflows, start, update = 0.0, False, 0, None
    for source in weight.sources:
        merged_type = _float_type(dtype or source.dtype.name)
        for rows in weight.row_blocks(source):
            with np.errstate(all="ignore"):
                block_square = float(np.vdot(rows, rows))
                merged_bound = np.array(math.sqrt(block_square) + stats.entry_bound)
                # ΔW is formed only for the blocks in which the bound does not rule an overflow out.
                if math.isfinite(block_square) and not np.isfinite(merged_bound.astype(merged_type)):
                    update = update or WeightUpdate(module, weight)
                    merged = (rows + update.delta_rows(start, start + len(rows))).astype(merged_type)
                    overflows |= not np.isfinite(merged).all()
            squared_norm, start = squared_norm + block_square, start + len(rows)
            yield rows.size
    weight_norm = math.sqrt(squared_norm) if 0 < squared_norm < math.inf else None
    yield MergeStats(rounding_error(module, weight, dtype), weight_norm, overflows)
