"""Results of the jobs that diagnose and repair adapters."""

from dataclasses import dataclass
from typing import Literal

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding

Runtime = Literal["peft", "vllm", "sglang", "tgi", "lorax", "llama.cpp"]


Outcome = Literal["loads", "needs-flag", "unconfirmed", "changed", "refused", "faulty"]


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
    fault: Code | None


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
