"""The devices that the engine's torch can use."""

from ..events import Job
from ..memory import devices
from ..requests import ListDevices
from ..results import DeviceList
from .workspace import Workspace


def list_devices(_request: ListDevices, _: Workspace) -> Job[DeviceList]:
    yield None
    return DeviceList(devices.usable())
