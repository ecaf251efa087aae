"""Results of the jobs that diagnose and repair adapters."""

from dataclasses import dataclass
from typing import Literal

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding

Runtime = Literal["peft", "vllm", "sglang", "tgi", "lorax", "llama.cpp"]


Outcome = Literal["loads", "needs-flag", "unconfirmed", "changed", "refused", "faulty"]
"""What a serving runtime does with an adapter. `changed`: it silently computes something else. `faulty`: the adapter
has errors whatever the runtime."""


@dataclass(frozen=True, slots=True)
class ModuleSize:
    """The size of one module's update: `norm` is ‖ΔW‖, and `relative` is ‖ΔW‖ / ‖W‖.

    `layer` and `module` give its cell in the window's map of modules.
    """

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
    """What one serving runtime will do with the adapter.

    `reasons` are the adapter's features that cause the outcome. `command` starts the server with the flags that the
    adapter needs.
    """

    runtime: str
    name: str
    version: str
    outcome: Outcome
    reasons: tuple[str, ...]
    command: str | None


@dataclass(frozen=True, slots=True)
class RunCheckpoint:
    """One checkpoint of a training run.

    `norm` is the norm of all its updates together. `fault` is the code of its error, or None if it is healthy.
    """

    step: int
    path: str
    norm: float | None
    fault: Code | None


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """What a check found out about an adapter.

    `offered_base` is the base model that the adapter's config names, if the request gave none and that model is on the
    engine's machine. For a training run, `steps` are its checkpoints and `last_sound` is the path of the last healthy
    one.
    """

    format: str
    verdict: str
    module_count: int = 0
    applied_count: int = 0
    base: str | None = None
    offered_base: str | None = None
    modules: tuple[ModuleSize, ...] = ()
    runtimes: tuple[RuntimeVerdict, ...] = ()
    steps: tuple[RunCheckpoint, ...] = ()
    last_sound: str | None = None


@dataclass(frozen=True, slots=True)
class Spectrum:
    """The singular values of one module's update ΔW.

    For a module with several experts they are those of the expert whose update is largest, and `expert` is its index.
    """

    module: str
    singular_values: tuple[float, ...]
    effective_rank: float
    expert: int | None


@dataclass(frozen=True, slots=True)
class Edit:
    """One change that `repair` makes. It is `lossy` if it discards information."""

    code: str
    description: str
    lossy: bool = False


@dataclass(frozen=True, slots=True)
class RepairReport:
    """The `changes` that a repair makes, and the `findings` that remain after them.

    `path` is the repaired copy. It is None if nothing was written: in a preview, or because an error remains.
    """

    path: str | None
    changes: tuple[Edit, ...]
    findings: tuple[Finding, ...]
    kind: Literal["adapter", "model"] = "adapter"
