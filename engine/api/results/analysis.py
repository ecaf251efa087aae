"""Results of the jobs that measure and compare tensors' values."""

from dataclasses import dataclass
from typing import Literal

from weighbridge.engine.api.findings import Finding


@dataclass(frozen=True, slots=True)
class TensorStatistics:
    """Statistics of one tensor's finite values. They are None if no value is finite.

    `histogram` has equal bins from `min` to `max`. A cell of `heat_map` is the largest magnitude in a block of rows and
    columns, or None if the block holds NaN or Inf. `deviation` is the standard deviation, and `zero_share` the fraction
    of zeros.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    non_finite_count: int
    histogram: tuple[int, ...]
    heat_map: tuple[tuple[float | None, ...], ...]
    min: float | None
    max: float | None
    mean: float | None
    deviation: float | None
    zero_share: float | None


@dataclass(frozen=True, slots=True)
class LayerPoint:
    """One statistic, such as the norm, of one module in one layer.

    If the module has several tensors, `tensor` names the one for which the statistic is largest.
    """

    layer: int | None
    module: str
    tensor: str
    value: float
    outlier: bool


@dataclass(frozen=True, slots=True)
class LayerSurvey:
    """The norm and the largest magnitude of each module in each layer."""

    norm: tuple[LayerPoint, ...]
    largest: tuple[LayerPoint, ...]
    findings: tuple[Finding, ...]


Change = Literal["added", "removed", "reshaped", "changed", "same"]


@dataclass(frozen=True, slots=True)
class TensorChange:
    """How one tensor differs from A to B. `relative_change` is ‖B − A‖ / ‖A‖, or None if that is undefined."""

    name: str
    status: Change
    shape_a: tuple[int, ...] | None
    shape_b: tuple[int, ...] | None
    relative_change: float | None = None


@dataclass(frozen=True, slots=True)
class Difference:
    """The summary of a diff. The result for each tensor arrives earlier, in `TensorsCompared` events."""

    a: str
    b: str
    counts: dict[Change, int]
    by_layer: tuple[LayerPoint, ...]
