"""The job that lists the devices that the engine's torch can use."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import ListDevices
from weighbridge.engine.api.results.machine import DeviceList
from weighbridge.engine.memory import devices

from .workspace import Workspace


def list_devices(_request: ListDevices, _: Workspace) -> Job[DeviceList]:
    yield None
    return DeviceList(devices.list_usable())
