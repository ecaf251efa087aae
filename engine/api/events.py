"""What a job says while it runs, and the three ways in which it ends."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from .findings import Finding
from .results.analysis import TensorChange
from .results.checkpoints import CheckReport, Hyperparameters, PartInfo, TensorInfo
from .results.sweep import SweepPoint, SweepSetup
from .results.training import Measurement, Plan

Activity = Literal[
    "Downloading", "Reading headers", "Scanning", "Loading", "Verifying", "Writing", "Measuring", "Comparing"
]


@dataclass(frozen=True, slots=True)
class Status:
    """Work that has no byte count."""

    text: str


@dataclass(frozen=True, slots=True)
class HyperparametersRead:
    hyperparameters: Hyperparameters


@dataclass(frozen=True, slots=True)
class PartsPlanned:
    """A pass over these parts begins. Each `size_bytes` is what the pass will count for that part."""

    activity: Activity
    parts: tuple[PartInfo, ...]


@dataclass(frozen=True, slots=True)
class PartStarted:
    index: int
    count: int
    file: str


@dataclass(frozen=True, slots=True)
class BytesDone:
    """Running totals, so that a later one can stand for an earlier one."""

    index: int
    part_bytes: int
    overall_bytes: int


@dataclass(frozen=True, slots=True)
class PartFinished:
    index: int
    ok: bool


@dataclass(frozen=True, slots=True)
class TensorsListed:
    """The next batch, in an order that keeps names with a common dotted prefix together."""

    tensors: tuple[TensorInfo, ...]


@dataclass(frozen=True, slots=True)
class ValuesScanned:
    """A check's report so far, while the comparison with the config is still under way."""

    report: CheckReport


@dataclass(frozen=True, slots=True)
class TensorsCompared:
    changes: tuple[TensorChange, ...]


@dataclass(frozen=True, slots=True)
class SweepPlanned:
    setup: SweepSetup
    chunks_tokens: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class PointMeasured:
    """A point is measured once in every round; a later event replaces the earlier one for the same chunk."""

    point: SweepPoint
    step: int
    steps: int


@dataclass(frozen=True, slots=True)
class Planned:
    """The plan, ahead of the points of its curve."""

    plan: Plan


@dataclass(frozen=True, slots=True)
class LengthTraced:
    """`needed_bytes` includes the allowances."""

    tiled: bool
    tokens: int
    needed_bytes: int


@dataclass(frozen=True, slots=True)
class StepBegun:
    """What a real step comes to if it never ends."""

    unfinished: Measurement


@dataclass(frozen=True, slots=True)
class Counted:
    """Work that goes in steps."""

    text: str
    step: int
    steps: int


@dataclass(frozen=True, slots=True)
class Phase:
    """Times are on the worker's `perf_counter`, like those of the memory samples."""

    name: Literal["load", "forward", "backward"]
    device: str
    start_seconds: float
    end_seconds: float


@dataclass(frozen=True, slots=True)
class Peak:
    """The allocator's peak, `peak_bytes` above the `resident_bytes` that were in use before.

    `reserved_bytes` is CUDA's `max_memory_reserved`, counted from zero.
    """

    device: str
    at_seconds: float
    resident_bytes: int
    peak_bytes: int
    reserved_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class ProcessMemory:
    pid: int
    name: str
    used_bytes: int | None


@dataclass(frozen=True, slots=True)
class DeviceMemory:
    """`used_bytes` is the whole device's use on a GPU, and the engine's own for RAM.

    `device` is torch's name for it, and is None for a GPU that the engine's torch does not use.
    `spilled_bytes` is what Windows has moved into RAM because the GPU is full.
    """

    label: str
    name: str
    device: str | None
    used_bytes: int | None
    total_bytes: int | None
    allocated_bytes: int | None = None
    reserved_bytes: int | None = None
    processes: tuple[ProcessMemory, ...] = ()
    spilled_bytes: int = 0


@dataclass(frozen=True, slots=True)
class MemorySample:
    at_seconds: float
    devices: tuple[DeviceMemory, ...]


@dataclass(frozen=True, slots=True)
class Done:
    """The job finished. `result` has the class that its request names as its type argument."""

    result: Any


@dataclass(frozen=True, slots=True)
class Failed:
    finding: Finding


@dataclass(frozen=True, slots=True)
class Cancelled:
    pass


@dataclass(frozen=True, slots=True)
class WorkerLost:
    """The worker is gone, and with it any loaded weights. `finding` is set unless one job took the blame."""

    finding: Finding | None
    to_cancel: bool = False


Ending = Done | Failed | Cancelled
Event = (
    Status
    | HyperparametersRead
    | PartsPlanned
    | PartStarted
    | BytesDone
    | PartFinished
    | TensorsListed
    | ValuesScanned
    | TensorsCompared
    | SweepPlanned
    | PointMeasured
    | Planned
    | LengthTraced
    | StepBegun
    | Counted
    | Phase
    | Peak
    | MemorySample
    | WorkerLost
    | Ending
)

_T = TypeVar("_T")
Job = Generator[Event | None, None, _T]
"""A job, or a step of one. It is paused and cancelled at its yields, so it yields often: None if it has no news."""
