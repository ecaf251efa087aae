"""Requests about the engine's machine: its devices, packages and folders."""

from dataclasses import dataclass

from weighbridge.engine.api.results.machine import DeviceList, EngineInfo, FolderListing, HubCache
from weighbridge.engine.api.results.selftest import SelftestReport

from .base import DeviceName, JobSpec, Request


@dataclass(frozen=True)
class Selftest(Request[SelftestReport]):
    """Check the kernels, the memory readings and the predictions on one device."""

    job = JobSpec("selftest:selftest", "running the self-test", command="selftest")

    device: DeviceName = "auto"


@dataclass(frozen=True)
class ListDevices(Request[DeviceList]):
    """List the devices that the engine's torch can use."""

    job = JobSpec("list_devices:list_devices", "listing the devices")


@dataclass(frozen=True)
class Identify(Request[EngineInfo]):
    """Describe the engine's Python, device and packages. On a machine with no GPU, only `thorough` imports torch."""

    job = JobSpec("machine:identify", "identifying the engine")

    thorough: bool = False


@dataclass(frozen=True)
class ListFolder(Request[FolderListing]):
    """List a folder on the engine's machine, for the file dialogs of a remote engine."""

    job = JobSpec("machine:list_folder", "listing a folder")

    path: str


@dataclass(frozen=True)
class ListCached(Request[HubCache]):
    """List the models in the engine's Hugging Face Hub cache."""

    job = JobSpec("hub_cache:list_cached", "listing the Hub cache")
