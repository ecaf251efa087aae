"""Results of the jobs that inspect, check and write checkpoints."""

from dataclasses import dataclass
from typing import Literal

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding

from .adapters import Diagnosis
from .sweep import Activation

Kind = Literal["model", "adapter"]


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
    fault: Code | None = None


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
class Written:
    path: str
    parts: tuple[PartInfo, ...]
    tensor_count: int
    assumed: dict[str, int | float]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, slots=True)
class SamplePaths:
    model: str
    sound_adapter: str
    broken_adapter: str
    text: str
