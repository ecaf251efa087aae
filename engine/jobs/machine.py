"""What the engine is, and what is in its folders."""

import importlib
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import reading
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Identify, ListFolder
from weighbridge.engine.api.results.machine import Identity, Listing
from weighbridge.engine.memory import unused_gpus
from weighbridge.engine.memory.nvidia import Nvml
from weighbridge.engine.memory.processor import processor_name
from weighbridge.engine.runtime import requirements
from weighbridge.engine.runtime.progress import in_thread

from .workspace import Workspace

_MOST_ENTRIES = 5000


def identify(request: Identify, _: Workspace) -> Job[Identity]:
    versions = {name: requirements.version_of(name) for name in requirements.PACKAGES}
    gpus = tuple(reading.name for reading in Nvml(str).read().values())
    findings = list(_package_findings(versions))
    if versions["torch"] and (request.thorough or gpus or platform.system() == "Darwin"):
        devices = yield from in_thread(
            lambda: importlib.import_module("..memory.devices", __package__), lambda: Status("Starting torch")
        )
        best = devices.usable()[0]
        device = f"{best.id} ({best.name})"
        findings += filter(None, [unused_gpus.explain(devices.torch, gpus)])
    else:  # With no GPU to ask it about, importing torch would only cost seconds.
        device = f"cpu ({processor_name()})"
    return Identity(platform.node(), platform.python_version(), sys.executable, device, gpus, versions, tuple(findings))


def _package_findings(versions: dict[str, str | None]) -> Iterator[Finding]:
    for code, what, names in (
        (Code.MISSING_PACKAGE, "does not have", [name for name, version in versions.items() if not version]),
        (Code.OLD_PACKAGE, "has too old a version of", list(filter(requirements.is_too_old, versions))),
    ):
        if names:
            message = f"The engine {what} {', '.join(names)}, which some jobs need."
            yield Finding("warning", code, None, message, requirements.install_command(names))


def list_folder(request: ListFolder, _: Workspace) -> Job[Listing]:
    path = Path(os.path.normpath(local_path(request.path)))
    folders: list[str] = []
    files: list[str] = []
    with reading(path), os.scandir(path := path.parent if path.is_file() else path) as entries:
        for entry in entries:
            yield None
            with suppress(OSError):
                (folders if entry.is_dir() else files).append(entry.name)
            if len(folders) + len(files) >= _MOST_ENTRIES:
                break
    is_whole = len(folders) + len(files) < _MOST_ENTRIES
    return Listing(str(path), str(path.parent), _in_order(folders), _in_order(files), is_whole)


def _in_order(names: list[str]) -> tuple[str, ...]:
    return tuple(sorted(names, key=lambda name: (name.startswith("."), name.casefold())))
