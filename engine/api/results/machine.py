"""Results that describe the engine's machine: its devices, packages and folders."""

from dataclasses import dataclass

from weighbridge.engine.api.findings import Finding


@dataclass(frozen=True, slots=True)
class Resident:
    """The weights that the worker now holds. After Unload there are none."""

    device: str | None = None
    tensor_count: int = 0
    size_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Device:
    id: str
    name: str


@dataclass(frozen=True, slots=True)
class DeviceList:
    """The best device comes first."""

    devices: tuple[Device, ...]


@dataclass(frozen=True, slots=True)
class Identity:
    """`gpus` are those that NVIDIA's driver lists, used or not. A package that is absent has no version."""

    host: str
    python: str
    executable: str
    device: str
    gpus: tuple[str, ...]
    packages: dict[str, str | None]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, slots=True)
class Listing:
    path: str
    parent: str
    folders: tuple[str, ...]
    files: tuple[str, ...]
    is_whole: bool


@dataclass(frozen=True, slots=True)
class CachedModel:
    name: str
    path: str
    size_bytes: int


@dataclass(frozen=True, slots=True)
class HubCache:
    models: tuple[CachedModel, ...]
