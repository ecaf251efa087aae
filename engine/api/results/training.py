"""Results of predicting and measuring a training step's memory."""

from dataclasses import dataclass, field
from typing import Any, Literal

from weighbridge.engine.api.cards import Card, Source
from weighbridge.engine.api.findings import Finding

from .dataset import DatasetLengths
from .machine import Device
from .training_config import TrainingConfig

Sharding = Literal["ddp", "fsdp"]
Trainer = Literal["plain", "transformers", "sft", "dpo"]
Attention = Literal["auto", "flash", "efficient", "math", "eager"]
StagePhase = Literal["forward", "loss", "backward", "optimizer"]
Verdict = Literal["fits", "tight", "no"]
"""`tight` means that the run fits, but by less than the prediction's possible error."""


@dataclass(frozen=True, slots=True)
class Stage:
    """The peak of allocated memory in one stage of a step, with the weights and the optimizer's state."""

    phase: StagePhase
    layer: int | None
    peak_bytes: int


@dataclass(frozen=True, slots=True)
class Footprint:
    """The predicted memory of one device during a training run.

    The first six fields divide up the memory allocated at the peak of training, and add up to `total_bytes`. Fields
    that have defaults may be absent from results saved by older versions. The fields declared after `fits` are filled
    in only if there is a memory budget, or if the job searched for them.
    """

    weights_bytes: int
    gradients_bytes: int
    optimizer_bytes: int
    activations_bytes: int
    mlp_bytes: int
    logits_bytes: int
    step_bytes: int
    """The peak of forward and backward, above the weights, the optimizer's state and the inputs."""
    total_bytes: int
    """The peak of training, as `max_memory_allocated` counts it."""
    allowances: dict[str, int]
    """What `needed_bytes` has beyond the highest peak: `cuda_context`, `fragmentation`, NCCL's `sharding`, and on
    Windows a `paged_optimizer`'s state."""
    stages: tuple[Stage, ...]
    evaluation_bytes: int | None = None
    """The allocated peak of evaluation, with the weights and the optimizer's state."""
    loading_bytes: int | None = None
    """The allocated peak of loading the model, which can be the highest if weights are quantised or cast."""
    reserved_bytes: int | None = None
    """`max_memory_reserved` on this card, or on a large enough one if the run does not fit. A CPU has none."""
    needed_bytes: int = 0
    """The least device memory in which the whole run survives, from loading on, with the context."""
    host_bytes: int = 0
    """What the run may keep in the host's memory instead: a paged optimizer's state, and offloaded layer inputs."""
    attention: tuple[str, ...] = ()
    """The attention kernels that run."""
    sources: dict[str, Source] = field(default_factory=dict)
    """Where each figure comes from, by the name of its field or allowance."""
    fits: bool | None = None
    verdict: Verdict | None = None
    margin_bytes: int | None = None
    longest_tokens: int | None = None
    largest_batch: int | None = None
    cards: tuple[str, ...] | None = None
    """The cards of our table that the run fits on."""


@dataclass(frozen=True, slots=True)
class Advice:
    """The fastest combination of gradient checkpointing, tiled kernels and batch size that fits in memory.

    Following the advice changes neither which weights are trained nor the training method.
    """

    checkpointing: bool
    tiled: bool
    chunk_tokens: int | None
    batch: int
    needed_bytes: int
    words: str
    python: str
    config: str | None = None
    """The lines to change in the user's training config, if the settings came from one."""
    verdict: Verdict = "fits"
    is_unchanged: bool = False
    """Whether this is the stock run just as it was asked for."""


@dataclass(frozen=True, slots=True)
class Adjustment:
    """One change to a run, and what it costs in speed or quality."""

    words: str
    cost: str


@dataclass(frozen=True, slots=True)
class Alternative:
    """Changes that together make a run fit. `settings` has the new value of each option of `fit` that changes."""

    changes: tuple[Adjustment, ...]
    settings: dict[str, Any]
    tiled: bool
    needed_bytes: int
    verdict: Verdict
    python: str
    config: str | None = None
    """The lines to change in the user's training config, if the settings came from one."""


@dataclass(frozen=True, slots=True)
class Plan:
    """The memory prediction for a training run, with the stock model and with the tiled kernels.

    `device` is "cpu" or "cuda", and "cuda" stands for any GPU. `evidence` tells the user how well such predictions have
    been checked. `alternatives` lists changes that would make the run fit, the cheapest first. It is filled in when the
    stock run does not fit, or only just fits.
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
    card: Card | None = None
    alternatives: tuple[Alternative, ...] = ()
    data: DatasetLengths | None = None
    training_config: TrainingConfig | None = None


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
    evaluation_bytes: int | None = None
