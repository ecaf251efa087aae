"""Results of a sweep over chunk sizes."""

from dataclasses import dataclass
from typing import Literal

from weighbridge.engine.api.findings import Finding

from .machine import Device

Kernel = Literal["mlp", "loss"]


Activation = Literal["silu", "gelu", "gelu_tanh"]


@dataclass(frozen=True, slots=True)
class SweepSetup:
    """`intermediate` and `activation` are the MLP's, and `vocabulary` is the loss's."""

    kernel: Kernel
    tokens: int
    hidden: int
    intermediate: int | None
    vocabulary: int | None
    activation: Activation | None
    dtype: str
    trained: bool
    device: Device
    auto_chunk_tokens: int = 0


@dataclass(frozen=True, slots=True)
class SweepPoint:
    """One forward and backward pass. The untiled baseline has no chunk; a point out of memory has no measurements.

    `reserved_bytes` is CUDA's `max_memory_reserved`. Unlike `peak_bytes`, it includes the weights and the inputs.
    """

    chunk_tokens: int | None
    predicted_bytes: int
    peak_bytes: int | None = None
    seconds: float | None = None
    seconds_min: float | None = None
    seconds_max: float | None = None
    out_of_memory: bool = False
    reserved_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class Recommendation:
    chunk_tokens: int
    reason: str
    python: str


@dataclass(frozen=True, slots=True)
class SweepReport:
    setup: SweepSetup
    baseline: SweepPoint
    points: tuple[SweepPoint, ...]
    budget_bytes: int | None
    recommended: Recommendation | None
    findings: tuple[Finding, ...] = ()
