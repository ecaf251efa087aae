"""Results of explaining a recording, a CUDA memory snapshot or a log."""

from dataclasses import dataclass
from typing import Any, Literal

from weighbridge.engine.api.findings import Finding

Column = tuple[float | None, ...]


@dataclass(frozen=True, slots=True)
class StepColumns:
    """Consecutive steps of one rank, with a tuple for each quantity. A value that is unknown or not finite is None.

    `first_row` is how many of the rank's steps come before these. `peaks` has a column of bytes for each phase that
    occurs. An evaluation or a save counts towards the step that it followed.
    """

    first_row: int
    step: tuple[int, ...]
    loss: Column
    gradient_norm: Column
    seconds: Column
    tokens: Column
    peaks: dict[str, Column]


@dataclass(frozen=True, slots=True)
class Mark:
    """The step that a finding is about. `finding` is its index in `Explanation.findings`."""

    step: int
    finding: int


@dataclass(frozen=True, slots=True)
class RecordedRun:
    """The state of a recorded run. The steps that were sent are those of `rank`, one of `ranks`.

    `fit_settings` has values for fields of the `Fit` request that describe the run at its largest batch, with `path`.
    It is None if the model cannot be planned. `output_folder` is where the trainer saves its checkpoints.

    `last_checkpoint` is the latest save that still exists. If the run `has_diverged` to NaN or Inf, it is the latest
    from before that. After the search that follows running out of memory, `changes_that_fit` has the new values for
    `fit_settings`, with `tiled` if the model must be patched.
    """

    status: Literal["running", "finished", "failed", "interrupted", "killed", "unknown"]
    rank: int
    ranks: tuple[int, ...]
    step_count: int
    marks: tuple[Mark, ...] = ()
    fit_settings: dict[str, Any] | None = None
    is_tiled: bool = False
    output_folder: str | None = None
    last_checkpoint: str | None = None
    has_diverged: bool = False
    changes_that_fit: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Holder:
    """A line of code, and the memory that it had allocated at a device's peak. `file` is None if no line is known."""

    file: str | None
    line: int | None
    function: str | None
    size_bytes: int
    blocks: int


@dataclass(frozen=True, slots=True)
class MemoryTimeline:
    """A device's memory through a snapshot's trace, thinned to a few thousand points that keep every local peak.

    `event` numbers the allocator's events from 0. `seconds` is from the first event, if the trace has times.
    """

    event: tuple[int, ...]
    seconds: tuple[float, ...] | None
    allocated_bytes: tuple[int, ...]
    reserved_bytes: tuple[int, ...]
    out_of_memory_events: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class DevicePeaks:
    """One device's highest memory. From a log, these are the figures at the moment that it ran out."""

    index: int
    peak_allocated_bytes: int | None
    peak_reserved_bytes: int | None
    name: str | None = None
    total_bytes: int | None = None
    holders: tuple[Holder, ...] = ()
    timeline: MemoryTimeline | None = None


@dataclass(frozen=True, slots=True)
class Explanation:
    """What happened to a run. `verdict` says it in one sentence, and `run` is set for a recording."""

    name: str
    kind: Literal["recording", "snapshot", "log"]
    verdict: str
    findings: tuple[Finding, ...]
    devices: tuple[DevicePeaks, ...] = ()
    run: RecordedRun | None = None
