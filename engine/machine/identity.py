"""Finds the engine's host, Python, packages and best device, for `doctor` and the status bar."""

import platform
import sys
from collections.abc import Iterator, Sequence
from functools import partial

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.machine import Device, EngineInfo
from weighbridge.engine.memory import nvidia
from weighbridge.engine.memory.processor import processor_name
from weighbridge.engine.runtime import requirements
from weighbridge.engine.runtime.progress import in_thread

from . import unused_gpus


def identify_engine(*, thorough: bool) -> Job[EngineInfo]:
    """Describe the engine, with a finding for missing or outdated packages and for a GPU that torch cannot use.

    Importing torch takes seconds, so without `thorough` it is imported only if the machine may have a GPU.
    """
    versions = {name: requirements.version_of(name) for name in requirements.MIN_VERSIONS}
    gpu_names = nvidia.gpu_names()
    findings = list(_package_findings(versions))
    if versions["torch"] and (thorough or gpu_names or platform.system() == "Darwin"):
        best, unused_gpu = yield from in_thread(partial(_ask_torch, gpu_names), lambda: Status("Starting torch"))
        findings += filter(None, [unused_gpu])
    else:
        best = Device("cpu", processor_name())
    device = f"{best.id} ({best.name})"
    python = platform.python_version()
    return EngineInfo(platform.node(), python, sys.executable, device, gpu_names, versions, tuple(findings))


def _ask_torch(gpu_names: Sequence[str]) -> tuple[Device, Finding | None]:
    """Import torch, and return its best device and a finding if it cannot use the machine's NVIDIA GPU."""
    import torch

    from weighbridge.engine.memory import devices

    return devices.list_usable()[0], unused_gpus.diagnose(torch, gpu_names)


def _package_findings(versions: dict[str, str | None]) -> Iterator[Finding]:
    for code, problem, names in (
        (Code.MISSING_PACKAGE, "does not have", [name for name, version in versions.items() if not version]),
        (Code.OLD_PACKAGE, "has too old a version of", list(filter(requirements.is_too_old, versions))),
    ):
        if names:
            message = f"The engine {problem} {', '.join(names)}, which some jobs need."
            yield Finding("warning", code, None, message, requirements.install_remedy(names))
