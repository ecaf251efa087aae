"""Results of predicting and measuring a training step's memory."""

from dataclasses import dataclass
from typing import Literal

from weighbridge.engine.api.findings import Finding

from .machine import Device

Optimizer = Literal["adamw", "adamw-fused", "adamw-8bit", "sgd"]


Sharding = Literal["ddp", "fsdp"]


StagePhase = Literal["forward", "loss", "backward", "optimizer"]


@dataclass(frozen=True, slots=True)
class Stage:
    """The most that is allocated during one part of a step, resident memory included."""

    phase: StagePhase
    layer: int | None
    peak_bytes: int


@dataclass(frozen=True, slots=True)
class Footprint:
    """One device's memory. The first six are what is held at the peak of a whole step, and add up to `total_bytes`.

    `step_bytes` is the peak of forward and backward, above the weights, the optimizer's state and the inputs. Those are
    traced; `allowances` are estimates, which the margin takes off the budget too.
    """

    weights_bytes: int
    gradients_bytes: int
    optimizer_bytes: int
    activations_bytes: int
    mlp_bytes: int
    logits_bytes: int
    step_bytes: int
    total_bytes: int
    allowances: dict[str, int]
    stages: tuple[Stage, ...]
    fits: bool | None = None
    margin_bytes: int | None = None
    longest_tokens: int | None = None

    @property
    def needed_bytes(self) -> int:
        return self.total_bytes + sum(self.allowances.values())


@dataclass(frozen=True, slots=True)
class Advice:
    checkpointing: bool
    tiled: bool
    chunk_tokens: int | None
    batch: int
    needed_bytes: int
    words: str
    python: str


@dataclass(frozen=True, slots=True)
class Plan:
    """`device` is the kind that was traced for, and `evidence` says how far such figures have been checked."""

    name: str
    description: str
    tokens: int
    device: str
    parameters: int
    trained_parameters: int
    budget_bytes: int | None
    stock: Footprint
    tiled: Footprint
    advice: Advice | None
    evidence: str
    findings: tuple[Finding, ...]


@dataclass(frozen=True, slots=True)
class Measurement:
    """The second of two real steps. It is `skipped` if it was predicted to need more than `free_bytes`.

    `reserved_bytes` is CUDA's `max_memory_reserved`, beside the allocated peak in `total_bytes`.
    """

    tiled: bool
    device: Device
    predicted: Footprint
    free_bytes: int
    outcome: Literal["measured", "skipped", "out-of-memory"]
    step_bytes: int | None = None
    total_bytes: int | None = None
    stages: tuple[Stage, ...] = ()
    tokens_per_second: float | None = None
    loss: float | None = None
    reserved_bytes: int | None = None
    spilled_bytes: int | None = None
