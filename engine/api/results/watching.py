"""Results of the jobs that watch a training run from outside: its output folder, and the machine's RAM."""

from dataclasses import dataclass

from weighbridge.engine.api.findings import Finding


@dataclass(frozen=True, slots=True)
class CheckedCheckpoint:
    """A finished checkpoint and its errors. `fingerprint` changes if any of its files is written again."""

    name: str
    path: str
    step: int
    fingerprint: str
    errors: tuple[Finding, ...]


@dataclass(frozen=True, slots=True)
class FolderNews:
    """One look at a run's output folder: the checkpoint that was checked, if any, and the names of those still to come.

    A trainer may create its folder only at the first save, so a missing folder is not a failure.
    """

    exists: bool
    checked: CheckedCheckpoint | None = None
    waiting: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class PathContents:
    """Whether a path is for `Explain` (a recording, a snapshot or a log), for `Inspect`, for both, or for a plan."""

    path: str
    """The absolute path, or the text as it was given if no file has that name."""
    is_for_explain: bool
    is_for_inspect: bool
    is_dataset: bool = False
    is_training_config: bool = False


@dataclass(frozen=True, slots=True)
class ProcessRam:
    pid: int
    name: str
    resident_bytes: int


@dataclass(frozen=True, slots=True)
class RamUse:
    """The RAM that the whole machine uses, and its largest processes."""

    used_bytes: int
    total_bytes: int
    processes: tuple[ProcessRam, ...]
