"""What a front end can ask for. The type argument is the result that the job ends in."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from .results import (
    Activation,
    CheckReport,
    DeviceList,
    Hyperparameters,
    Inspection,
    Kernel,
    Resident,
    Result,
    SamplePaths,
    SweepReport,
)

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
    path: str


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
