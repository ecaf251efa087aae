"""What jobs end in. The command line's `--json` prints these field for field."""

from dataclasses import dataclass
from typing import Literal

from .findings import Finding

Kind = Literal["model", "adapter"]
Kernel = Literal["mlp", "loss"]
Activation = Literal["silu", "gelu", "gelu_tanh"]
Runtime = Literal["peft", "vllm", "sglang", "tgi", "lorax", "llama.cpp"]
Optimizer = Literal["adamw", "adamw-fused", "adamw-8bit", "sgd"]
Sharding = Literal["ddp", "fsdp"]
StagePhase = Literal["forward", "loss", "backward", "optimizer"]
Outcome = Literal["loads", "needs-flag", "unconfirmed", "changed", "refused", "faulty"]


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """`layer` and `module` place an adapter's tensor on the map. `tied_to` names the tensor whose bytes it shares."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    file: str
    parameters: int
    size_bytes: int
    tied_to: str | None = None
    layer: int | None = None
    module: str | None = None


@dataclass(frozen=True, slots=True)
class PartInfo:
    """`fault` is the code of the finding that keeps this part from being read."""

    file: str
    size_bytes: int
    tensor_count: int = 0
    fault: str | None = None


@dataclass(frozen=True, slots=True)
class Hyperparameters:
    architecture: str | None = None
    layers: int | None = None
    hidden: int | None = None
    intermediate: int | None = None
    heads: int | None = None
    vocabulary: int | None = None
    gated: bool | None = None
    activation: Activation | None = None
    dtype: str | None = None


@dataclass(frozen=True, slots=True)
class AdapterSettings:
    method: str | None = None
    rank: int | None = None
    alpha: float | None = None
    base_model: str | None = None


@dataclass(frozen=True, slots=True)
class Inspection:
    """What the headers say. The tensors arrive before it, in `TensorsListed` events.

    `assumed` has the hyperparameters that no file states. `on_hub` is true while the weights are not downloaded.
    """

    name: str
    path: str
    kind: Kind
    format: str
    hyperparameters: Hyperparameters
    adapter: AdapterSettings | None
    parts: tuple[PartInfo, ...]
    tensor_count: int
    parameters: int
    bytes_by_dtype: dict[str, int]
    assumed: dict[str, int | float]
    on_hub: bool
    findings: tuple[Finding, ...]


@dataclass(frozen=True, slots=True)
class NonFinite:
    """A tensor that holds NaN or Inf, with the index of the first of each."""

    tensor: str
    file: str
    nan_count: int
    inf_count: int
    first_nan: tuple[int, ...] | None
    first_inf: tuple[int, ...] | None


@dataclass(frozen=True, slots=True)
class ModuleSize:
    """`norm` is ‖ΔW‖, and `relative` is ‖ΔW‖ / ‖W‖. `layer` and `module` place it on the map."""

    path: str
    tensor: str
    layer: int | None
    module: str
    rank: int
    scale: float | None
    norm: float
    relative: float | None


@dataclass(frozen=True, slots=True)
class RuntimeVerdict:
    """`reasons` are the features that lead to the outcome. `command` starts the server with the flags that it needs."""

    runtime: str
    name: str
    version: str
    outcome: Outcome
    reasons: tuple[str, ...]
    command: str | None


@dataclass(frozen=True, slots=True)
class RunStep:
    """`norm` is that of all the updates together, and `fault` the code of what makes this checkpoint unsound."""

    step: int
    path: str
    norm: float | None
    fault: str | None


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """`offered_base` is the base that the config names, if none was given and that one is on the engine's machine."""

    format: str
    verdict: str
    module_count: int = 0
    applied_count: int = 0
    base: str | None = None
    offered_base: str | None = None
    modules: tuple[ModuleSize, ...] = ()
    runtimes: tuple[RuntimeVerdict, ...] = ()
    steps: tuple[RunStep, ...] = ()
    last_sound: str | None = None


@dataclass(frozen=True, slots=True)
class Spectrum:
    """Of several experts, it is that of the one whose update is largest."""

    module: str
    singular_values: tuple[float, ...]
    effective_rank: float
    expert: int | None


@dataclass(frozen=True, slots=True)
class Edit:
    code: str
    description: str
    lossy: bool = False


@dataclass(frozen=True, slots=True)
class Repaired:
    """`findings` are what is left after the `changes`. `path` is None in a preview, and if one of them is an error."""

    path: str | None
    changes: tuple[Edit, ...]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, slots=True)
class CheckReport:
    """`scan_complete` is false if a part whose header was sound could not be read to its end."""

    name: str
    path: str
    kind: Kind
    tensor_count: int
    scanned_bytes: int
    scan_complete: bool
    non_finite: tuple[NonFinite, ...]
    findings: tuple[Finding, ...]
    adapter: Diagnosis | None = None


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


@dataclass(frozen=True, slots=True)
class Written:
    path: str
    parts: tuple[PartInfo, ...]
    tensor_count: int
    assumed: dict[str, int | float]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, slots=True)
class Resident:
    """The weights that the worker now holds. After Unload there are none."""

    device: str | None = None
    tensor_count: int = 0
    size_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Device:
    id: str
    name: str


@dataclass(frozen=True, slots=True)
class DeviceList:
    """The best device comes first."""

    devices: tuple[Device, ...]


@dataclass(frozen=True, slots=True)
class Identity:
    """`gpus` are those that NVIDIA's driver lists, used or not. A package that is absent has no version."""

    host: str
    python: str
    executable: str
    device: str
    gpus: tuple[str, ...]
    packages: dict[str, str | None]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, slots=True)
class Listing:
    path: str
    parent: str
    folders: tuple[str, ...]
    files: tuple[str, ...]
    is_whole: bool


@dataclass(frozen=True, slots=True)
class CachedModel:
    name: str
    path: str
    size_bytes: int


@dataclass(frozen=True, slots=True)
class HubCache:
    models: tuple[CachedModel, ...]


@dataclass(frozen=True, slots=True)
class SamplePaths:
    model: str
    sound_adapter: str
    broken_adapter: str
    text: str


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


@dataclass(frozen=True, slots=True)
class Marks:
    """The figures are None if the output is not finite, and `non_finite_in` is then the first module at fault."""

    loss: float | None
    nll: float | None
    perplexity: float | None
    sample: str
    non_finite_in: str | None = None


@dataclass(frozen=True, slots=True)
class Scores:
    """`tokens` counts those that were predicted."""

    name: str
    tokens: int
    prompt: str
    base: Marks
    adapter: Marks | None
    verdict: str
    findings: tuple[Finding, ...]


@dataclass(frozen=True, slots=True)
class Figure:
    """One number that the self-test measured. `value` is None if it was not finite.

    It must lie between `minimum` and `maximum`. A figure with neither is only reported.
    `reference` is a number to compare it with, and `reference_name` says what that is, such as "predicted".
    """

    name: str
    unit: Literal["bytes", "seconds", "relative"]
    value: float | None
    reference: float | None = None
    reference_name: str | None = None
    minimum: float | None = None
    maximum: float | None = None

    @property
    def is_checked(self) -> bool:
        return self.minimum is not None or self.maximum is not None

    @property
    def fails(self) -> bool:
        if self.value is None:
            return self.is_checked
        is_low = self.minimum is not None and self.value < self.minimum
        return is_low or (self.maximum is not None and self.value > self.maximum)


@dataclass(frozen=True, slots=True)
class SelftestCheck:
    """`reason` says why the check failed or was skipped."""

    name: str
    outcome: Literal["passed", "failed", "skipped"]
    seconds: float
    figures: tuple[Figure, ...] = ()
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class SelftestReport:
    """`system` names the operating system and Python. A package that is absent has no version."""

    device: Device
    system: str
    packages: dict[str, str | None]
    checks: tuple[SelftestCheck, ...]
    findings: tuple[Finding, ...]


Result = (
    Inspection
    | CheckReport
    | TensorStatistics
    | LayerSurvey
    | Difference
    | Written
    | Spectrum
    | Repaired
    | Plan
    | Measurement
    | Scores
    | Resident
    | DeviceList
    | Identity
    | Listing
    | HubCache
    | SamplePaths
    | SweepReport
    | SelftestReport
)
