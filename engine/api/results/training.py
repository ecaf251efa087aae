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
    """The peak of allocated memory during one phase of a step in one layer, resident memory included."""

    phase: StagePhase
    layer: int | None
    peak_bytes: int


@dataclass(frozen=True, slots=True)
class Footprint:
    """The predicted memory of a step on one device.

    The first six fields are what is allocated at the step's peak, and add up to `total_bytes`. `step_bytes` is the peak
    of forward and backward above the weights, the optimizer's state and the inputs. All those come from a trace.
    `allowances` are estimates for what a trace cannot see, such as the CUDA context.

    The last three fields are set if there is a budget. `margin_bytes` is the budget less `needed_bytes`, and
    `longest_tokens` is the longest sequence that fits.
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
    """The settings that are recommended for fitting the budget, as a sentence (`words`) and as Python code."""

    checkpointing: bool
    tiled: bool
    chunk_tokens: int | None
    batch: int
    needed_bytes: int
    words: str
    python: str


@dataclass(frozen=True, slots=True)
class Plan:
    """The predicted memory of a step, stock and tiled.

    `device` is the type of device that the step was traced for. `evidence` says how well predictions for such a device
    have been checked against measurements.
    """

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
    """The memory and speed of a real training step, taken from the second of two steps.

    The outcome is `skipped` if the step was predicted to need more than `free_bytes`. `total_bytes` is the peak of
    allocated memory, and `reserved_bytes` is CUDA's `max_memory_reserved`. `spilled_bytes` is what Windows moved into
    RAM because the GPU was full.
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
