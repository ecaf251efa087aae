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
    """One tensor, as its file's header describes it.

    `tied_to` names the tensor whose storage it shares. For an adapter's tensor, `layer` and `module` give its cell in
    the window's map of modules.
    """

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
class ShardInfo:
    """One shard. `fault` is the code of the finding that prevents it from being read, if there is one."""

    file: str
    size_bytes: int
    tensor_count: int = 0
    fault: Code | None = None


@dataclass(frozen=True, slots=True)
class Hyperparameters:
    """A model's sizes and architecture. None means unknown. `gated` is true for a gated MLP, such as SwiGLU."""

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
    """The main fields of an adapter's config. None means unknown."""

    method: str | None = None
    rank: int | None = None
    alpha: float | None = None
    base_model: str | None = None


@dataclass(frozen=True, slots=True)
class Inspection:
    """A checkpoint's summary, from its headers. Its tensors arrive earlier, in `TensorsListed` events.

    `assumed` holds the values that were assumed for hyperparameters that no file gives. `on_hub` is true if the headers
    were read from the Hub, and the weights have not been downloaded.
    """

    name: str
    path: str
    kind: Kind
    format: str
    hyperparameters: Hyperparameters
    adapter: AdapterSettings | None
    parts: tuple[ShardInfo, ...]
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
class DamagedDownload:
    """The damaged or missing `files` of a checkpoint that came from the Hub, by their paths in its folder.

    `repo_id` is None for a folder that `hf download --local-dir` made, because that does not record the repository.
    """

    files: tuple[str, ...]
    repo_id: str | None


@dataclass(frozen=True, slots=True)
class DownloadedFiles:
    """The paths of the files that were downloaded again."""

    paths: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class CheckReport:
    """The result of a check. `scan_complete` is false if a shard with a valid header could not be read to its end.

    `accepted_by` lists the commands that can rewrite a model of this layout, and `needs_consolidation` is true if
    transformers cannot load that layout. `resume_from` is the path of an earlier checkpoint that can be resumed, if
    this one cannot.
    """

    name: str
    path: str
    kind: Kind
    tensor_count: int
    scanned_bytes: int
    scan_complete: bool
    non_finite: tuple[NonFinite, ...]
    findings: tuple[Finding, ...]
    adapter: Diagnosis | None = None
    accepted_by: tuple[Literal["consolidate", "repair"], ...] = ()
    needs_consolidation: bool = False
    damaged_download: DamagedDownload | None = None
    resume_from: str | None = None


@dataclass(frozen=True, slots=True)
class WrittenCheckpoint:
    """A checkpoint that a job has written and verified. `assumed` holds the config values that no input gave."""

    path: str
    parts: tuple[ShardInfo, ...]
    tensor_count: int
    assumed: dict[str, int | float]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, slots=True)
class SamplePaths:
    """The paths that `WriteSample` wrote. `sound_adapter` is the healthy one, and `recording` is of a run that died."""

    model: str
    sound_adapter: str
    broken_adapter: str
    text: str
    recording: str
