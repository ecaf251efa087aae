"""Results that describe the engine's machine: its devices, packages and folders."""

from dataclasses import dataclass

from weighbridge.engine.api.findings import Finding


@dataclass(frozen=True, slots=True)
class LoadedWeightsInfo:
    """The device, number and total size of the tensors loaded in the worker. After `Unload`, the counts are zero."""

    device: str | None = None
    tensor_count: int = 0
    size_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Device:
    """A torch device. `id` is torch's name for it, such as `cuda:0`, and `name` is the product's."""

    id: str
    name: str


@dataclass(frozen=True, slots=True)
class DeviceList:
    """The devices that the engine can use, the preferred one first."""

    devices: tuple[Device, ...]


@dataclass(frozen=True, slots=True)
class EngineInfo:
    """A description of the engine.

    `gpus` are the GPUs that NVIDIA's driver lists, whether or not torch uses them. `packages` maps a name to its
    version, or to None if the package is not installed.
    """

    host: str
    python: str
    executable: str
    device: str
    gpus: tuple[str, ...]
    packages: dict[str, str | None]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, slots=True)
class FolderListing:
    """The contents of a folder on the engine's machine. `is_complete` is false if the listing was cut short."""

    path: str
    parent: str
    folders: tuple[str, ...]
    files: tuple[str, ...]
    is_complete: bool


@dataclass(frozen=True, slots=True)
class CachedModel:
    """A model in the Hugging Face Hub cache."""

    name: str
    path: str
    size_bytes: int


@dataclass(frozen=True, slots=True)
class HubCache:
    models: tuple[CachedModel, ...]
