"""What a front end can ask for. The type argument is the result that the job ends in."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from .results import Result
from .results.adapters import Repaired, Runtime, Spectrum
from .results.analysis import Difference, LayerSurvey, TensorStatistics
from .results.checkpoints import CheckReport, Hyperparameters, Inspection, SamplePaths, Written
from .results.machine import DeviceList, HubCache, Identity, Listing, Resident
from .results.scoring import Scores
from .results.selftest import SelftestReport
from .results.sweep import Activation, Kernel, SweepReport
from .results.training import Measurement, Optimizer, Plan, Sharding

DEFAULT_SHARD_BYTES = 5 * 10**9
DEFAULT_SCORE_TOKENS, DEFAULT_MOST_SCORED = 1024, 16384
DEFAULT_SHAPES = Hyperparameters(hidden=1024, intermediate=4096, vocabulary=32000, activation="silu", dtype="bfloat16")

ResultT = TypeVar("ResultT", bound=Result, covariant=True)


@dataclass(frozen=True)
class Request(Generic[ResultT]):
    pass


@dataclass(frozen=True)
class Inspect(Request[Inspection]):
    """`path`, here and below, is a folder, any one part of a set, or a Hub id."""

    path: str


@dataclass(frozen=True)
class Check(Request[CheckReport]):
    """`base`, `runtime` and `dtype` say what an adapter is meant for."""

    path: str
    against_config: bool = True
    checksums: bool = False
    base: str | None = None
    runtime: Runtime | None = None
    dtype: str | None = None


@dataclass(frozen=True)
class Decompose(Request[Spectrum]):
    """`module` is a path, or the name of one of its tensors."""

    path: str
    module: str


@dataclass(frozen=True)
class Repair(Request[Repaired]):
    """With no `target`, nothing is written. `initial` is the adapter as it was before training."""

    path: str
    target: str | None
    base: str | None = None
    runtime: Runtime | None = None
    alpha: float | None = None
    initial: str | None = None
    zero_non_finite: bool = False
    resize_base: bool = False
    force: bool = False


@dataclass(frozen=True)
class Merge(Request[Written]):
    """With no `dtype`, each tensor keeps the base's."""

    path: str
    target: str
    base: str
    dtype: str | None = None
    force: bool = False


@dataclass(frozen=True)
class Describe(Request[TensorStatistics]):
    """`file` tells apart two tensors of one name."""

    path: str
    tensor: str
    file: str | None = None


@dataclass(frozen=True)
class Survey(Request[LayerSurvey]):
    path: str


@dataclass(frozen=True)
class Diff(Request[Difference]):
    a: str
    b: str


@dataclass(frozen=True)
class Consolidate(Request[Written]):
    """With no `dtype`, floats keep theirs and quantised tensors become float16. An override is `key=value`."""

    path: str
    target: str
    shard_bytes: int = DEFAULT_SHARD_BYTES
    dtype: str | None = None
    overrides: tuple[str, ...] = ()
    force: bool = False
    against_config: bool = True


@dataclass(frozen=True)
class Step:
    """A training step. `tokens` is the sequence length, and `batch` that of one device.

    With no `lora_rank` every weight is trained, and with no `lora_targets` all the linear layers are adapted.
    `float32_weights` keeps what is not 4-bit in float32 and computes under autocast: mixed precision, or on a 4-bit
    base `prepare_model_for_kbit_training`.
    """

    path: str
    tokens: int
    batch: int = 1
    dtype: str | None = None
    lora_rank: int | None = None
    lora_targets: tuple[str, ...] = ()
    lora_dropout: float = 0.0
    four_bit: bool = False
    float32_weights: bool = False
    autocast: bool = False
    optimizer: Optimizer = "adamw"
    checkpointing: bool = False
    device: str = "auto"


@dataclass(frozen=True)
class Fit(Step, Request[Plan]):
    """`device` need not be one that the engine has. With `curve`, points at other lengths follow the plan."""

    gpus: int = 1
    sharding: Sharding = "ddp"
    budget_bytes: int | None = None
    curve: bool = False


@dataclass(frozen=True)
class Measure(Step, Request[Measurement]):
    """Unless `insist`, a step that is predicted not to fit is not run."""

    tiled: bool = False
    insist: bool = False


@dataclass(frozen=True)
class Score(Request[Scores]):
    """`tokens` is the length of a sequence, and `most_tokens` how much of the text is used.

    `encoding` is that of the text file. Without it, the encoding is detected.
    """

    path: str
    text: str
    adapter: str | None = None
    tokens: int = DEFAULT_SCORE_TOKENS
    most_tokens: int = DEFAULT_MOST_SCORED
    label_smoothing: float = 0.0
    prompt: str | None = None
    dtype: str | None = None
    device: str = "auto"
    encoding: str | None = None


@dataclass(frozen=True)
class Selftest(Request[SelftestReport]):
    device: str = "auto"


@dataclass(frozen=True)
class Load(Request[Resident]):
    path: str
    device: str = "auto"


@dataclass(frozen=True)
class Unload(Request[Resident]):
    pass


@dataclass(frozen=True)
class ListDevices(Request[DeviceList]):
    pass


@dataclass(frozen=True)
class Identify(Request[Identity]):
    """Unless `thorough`, torch is imported only if there is a GPU."""

    thorough: bool = False


@dataclass(frozen=True)
class ListFolder(Request[Listing]):
    path: str


@dataclass(frozen=True)
class ListCached(Request[HubCache]):
    pass


@dataclass(frozen=True)
class WriteSample(Request[SamplePaths]):
    folder: str
    force: bool = False


@dataclass(frozen=True)
class Sweep(Request[SweepReport]):
    """What is left as None comes from the model at `path`, or without one from the defaults."""

    tokens: int
    path: str | None = None
    kernel: Kernel = "mlp"
    hidden: int | None = None
    intermediate: int | None = None
    vocabulary: int | None = None
    activation: Activation | None = None
    dtype: str | None = None
    trained: bool = False
    device: str = "auto"
    chunks_tokens: tuple[int, ...] = ()
    repeats: int = 5
    budget_bytes: int | None = None
