"""Results of a sweep over chunk sizes."""

from dataclasses import dataclass
from typing import Literal

from weighbridge.engine.api.findings import Finding

from .machine import Device

Kernel = Literal["mlp", "loss", "layer"]

LAYER_LORA_RANK = 16
"""The rank of the adapters with which a layer sweep trains frozen weights."""


Activation = Literal["silu", "gelu", "gelu_tanh"]


@dataclass(frozen=True, slots=True)
class SweepSetup:
    """What a sweep measures.

    `intermediate` and `activation` do not apply to the loss, and `vocabulary` applies only to it. `auto_chunk_tokens`
    is the chunk size that the kernel would choose by itself. The last three fields are for a layer sweep:
    transformers' model type, the number of decoder layers that were built, and whether their inputs were offloaded.
    """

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
    architecture: str | None = None
    layers: int | None = None
    offload: bool = False


@dataclass(frozen=True, slots=True)
class SweepPoint:
    """The memory and time of one forward and backward pass at one chunk size.

    `chunk_tokens` is None for the untiled baseline. The measurements are None if memory ran out. `reserved_bytes` is
    CUDA's `max_memory_reserved`; unlike `peak_bytes`, it includes the weights and the inputs.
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
    """The chunk size to use, with the reason and the line of Python that applies it."""

    chunk_tokens: int
    reason: str
    python: str


@dataclass(frozen=True, slots=True)
class SweepReport:
    """The result of a sweep: the untiled `baseline`, and a point for each chunk size."""

    setup: SweepSetup
    baseline: SweepPoint
    points: tuple[SweepPoint, ...]
    budget_bytes: int | None
    recommended: Recommendation | None
    findings: tuple[Finding, ...] = ()
