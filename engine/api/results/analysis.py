"""Results of the jobs that measure and compare tensors' values."""

from dataclasses import dataclass
from typing import Literal

from weighbridge.engine.api.findings import Finding


@dataclass(frozen=True, slots=True)
class TensorStatistics:
    """The figures are of the finite values, and None if there are none.

    `histogram` has even bins from `min` to `max`. A cell of `heat_map` is the largest magnitude in its rows and
    columns, or None if one of them is not finite.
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
    """A module in one layer. Of several tensors, as with experts, `tensor` is the one with the largest value."""

    layer: int | None
    module: str
    tensor: str
    value: float
    outlier: bool


@dataclass(frozen=True, slots=True)
class LayerSurvey:
    norm: tuple[LayerPoint, ...]
    largest: tuple[LayerPoint, ...]
    findings: tuple[Finding, ...]


Change = Literal["added", "removed", "reshaped", "changed", "same"]


@dataclass(frozen=True, slots=True)
class TensorChange:
    """`relative_change` is ‖B − A‖ / ‖A‖, and None where that has no value."""

    name: str
    status: Change
    shape_a: tuple[int, ...] | None
    shape_b: tuple[int, ...] | None
    relative_change: float | None = None


@dataclass(frozen=True, slots=True)
class Difference:
    """The tensors arrive before it, in `TensorsCompared` events."""

    a: str
    b: str
    counts: dict[Change, int]
    by_layer: tuple[LayerPoint, ...]
