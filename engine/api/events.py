"""The events that a job reports while it runs, and the three with which it can end."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from .findings import Finding
from .results.analysis import TensorChange
from .results.checkpoints import CheckReport, Hyperparameters, ShardInfo, TensorInfo
from .results.monitoring import StepColumns
from .results.scoring import RunScores
from .results.sweep import SweepPoint, SweepSetup
from .results.training import Measurement, Plan

Activity = Literal[
    "Downloading", "Reading headers", "Scanning", "Loading", "Verifying", "Writing", "Measuring", "Comparing"
]


@dataclass(frozen=True, slots=True)
class Status:
    """Progress that has no byte count: a few words on what the job is doing."""

    text: str


@dataclass(frozen=True, slots=True)
class HyperparametersRead:
    """The model's hyperparameters, sent as soon as they are known."""

    hyperparameters: Hyperparameters


@dataclass(frozen=True, slots=True)
class ShardsPlanned:
    """A job is about to work through these shards in order, for example to scan them. This is called a pass.

    Each shard's `size_bytes` is the total that the progress events for that shard count up to.
    """

    activity: Activity
    shards: tuple[ShardInfo, ...]


@dataclass(frozen=True, slots=True)
class ShardStarted:
    """A job that works through `count` shards in order has started on shard number `index`, counted from 0."""

    index: int
    count: int
    file: str


@dataclass(frozen=True, slots=True)
class BytesDone:
    """The bytes that a job has processed so far, in shard number `index` and in all shards together.

    The counts are running totals, so a receiver can drop all but the latest of these events.
    """

    index: int
    shard_bytes: int
    overall_bytes: int


@dataclass(frozen=True, slots=True)
class ShardFinished:
    """A job has finished processing shard number `index`. `ok` is false if the job found a fault in that shard."""

    index: int
    ok: bool


@dataclass(frozen=True, slots=True)
class TensorsListed:
    """A batch of a checkpoint's tensors. Names with a common dotted prefix arrive next to each other."""

    tensors: tuple[TensorInfo, ...]


@dataclass(frozen=True, slots=True)
class ValuesScanned:
    """A check's report after its scan of the values, while the comparison with the config is still running."""

    report: CheckReport


@dataclass(frozen=True, slots=True)
class TensorsCompared:
    """A batch of the per-tensor results of a diff."""

    changes: tuple[TensorChange, ...]


@dataclass(frozen=True, slots=True)
class SweepPlanned:
    """The start of a sweep: what it measures, and at which chunk sizes."""

    setup: SweepSetup
    chunks_tokens: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class PointMeasured:
    """A sweep's measurement number `step` of `steps`. It replaces any earlier point of the same chunk size."""

    point: SweepPoint
    step: int
    steps: int


@dataclass(frozen=True, slots=True)
class VerdictReached:
    """An early result of `fit`: the predicted memory, and whether the run fits.

    It is sent before the searches for the largest run that fits and for better settings.
    """

    plan: Plan


@dataclass(frozen=True, slots=True)
class PlanReady:
    """The finished plan of `fit`, sent before the `LengthTraced` events that chart memory against sequence length."""

    plan: Plan


@dataclass(frozen=True, slots=True)
class LengthTraced:
    """A point on the curve of memory against sequence length. `needed_bytes` includes the allowances."""

    tiled: bool
    tokens: int
    needed_bytes: int


@dataclass(frozen=True, slots=True)
class RunScored:
    """The comparison of a run's checkpoints so far. It is sent before each checkpoint is scored."""

    scores: RunScores


@dataclass(frozen=True, slots=True)
class StepStarted:
    """A real training step is starting.

    `result_if_killed` is the measurement to report if the system kills the worker for lack of memory during the step.
    """

    result_if_killed: Measurement


@dataclass(frozen=True, slots=True)
class StepsDone:
    """Progress that is counted in steps, not bytes: `step` of `steps` are done."""

    text: str
    step: int
    steps: int


@dataclass(frozen=True, slots=True)
class Phase:
    """A span of time to mark on the memory chart. Times are the worker's `perf_counter`, as in `MemorySample`."""

    name: Literal["load", "forward", "backward"]
    device: str
    start_seconds: float
    end_seconds: float


@dataclass(frozen=True, slots=True)
class Peak:
    """A measured peak of allocated memory: `peak_bytes` above the `resident_bytes` that were in use before.

    `reserved_bytes` is CUDA's `max_memory_reserved`, which includes the resident memory.
    """

    device: str
    at_seconds: float
    resident_bytes: int
    peak_bytes: int
    reserved_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class StepsRead:
    """More steps of a recording have been read. With those that are still to be sent, it has `total_rows`."""

    steps: StepColumns
    total_rows: int = 0


@dataclass(frozen=True, slots=True)
class ProcessMemory:
    """The memory that one process uses on a GPU. `used_bytes` is None if the driver does not report it."""

    pid: int
    name: str
    used_bytes: int | None


@dataclass(frozen=True, slots=True)
class DeviceMemory:
    """A reading of one GPU's memory, or of RAM.

    `used_bytes` is what all processes use on a GPU, and what the engine alone uses of RAM. `device` is torch's name for
    the device, or None for a GPU that the engine's torch does not use. `spilled_bytes` is what Windows has moved into
    RAM because the GPU is full.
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
    """A reading of every device's memory. The worker sends them all the time, with or without a job."""

    at_seconds: float
    devices: tuple[DeviceMemory, ...]


@dataclass(frozen=True, slots=True)
class Done:
    """The job finished. `result` has the class that its request names as its type argument."""

    result: Any


@dataclass(frozen=True, slots=True)
class Failed:
    """The job could not finish, for the reason in `finding`."""

    finding: Finding


@dataclass(frozen=True, slots=True)
class Cancelled:
    """The job stopped because it was cancelled."""


@dataclass(frozen=True, slots=True)
class WorkerLost:
    """The worker process has ended, and any loaded weights are gone.

    `finding` gives the cause. It is None if the worker was stopped on purpose, or if the cause was already reported in
    the running job's `Failed` event. `killed_to_cancel` is true if the worker was killed because a cancelled job did
    not stop in time.
    """

    finding: Finding | None
    killed_to_cancel: bool = False


Ending = Done | Failed | Cancelled
Event = (
    Status
    | HyperparametersRead
    | ShardsPlanned
    | ShardStarted
    | BytesDone
    | ShardFinished
    | TensorsListed
    | ValuesScanned
    | TensorsCompared
    | SweepPlanned
    | PointMeasured
    | VerdictReached
    | PlanReady
    | LengthTraced
    | RunScored
    | StepStarted
    | StepsDone
    | Phase
    | Peak
    | StepsRead
    | MemorySample
    | WorkerLost
    | Ending
)

_T = TypeVar("_T")
Job = Generator[Event | None, None, _T]
"""A generator that runs a job or a piece of one, and returns its result.

A job can be paused or cancelled only at a `yield`, so it yields often, and yields None if it has no event to report.
"""
