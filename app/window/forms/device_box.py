"""The drop-down list of the engine's devices."""

from PySide6.QtCore import QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox

from weighbridge.app.window.engine_client import EngineClient, JobHandle
from weighbridge.engine.api.requests import ListDevices
from weighbridge.engine.api.results.machine import DeviceList


class DeviceBox(QComboBox):
    """A drop-down list of the engine's devices.

    The devices are listed only when the box is first shown, because listing them imports torch in the worker. Without
    `lists_when_shown`, that waits until the list is opened.
    """

    def __init__(self, engine: EngineClient) -> None:
        super().__init__()
        self._engine = engine
        self.lists_when_shown = True
        self._job: JobHandle | None = None
        self.setAccessibleName("Device")
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self._reset()
        engine.switched.connect(self._reset)

    def _reset(self) -> None:
        self._job = None
        self.clear()
        self.addItem("Best device", "auto")

    @property
    def device(self) -> str:
        return str(self.currentData())

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        if self._job is None:
            # Wait one turn of the event loop, so that a model that is being opened queues its check first.
            QTimer.singleShot(0, self, self._list_unasked)

    def _list_unasked(self) -> None:
        if self.lists_when_shown:
            self._list_devices(background=True)

    def showPopup(self) -> None:
        self._list_devices(background=False)
        super().showPopup()

    def _list_devices(self, *, background: bool) -> None:
        if self.device == "auto":
            self._job = self._engine.submit(ListDevices(), background=background)
            self._job.done.connect(self._show_devices)

    def _show_devices(self, listed: DeviceList) -> None:
        if self.device == "auto":
            self.clear()
            for device in listed.devices:
                name = device.name.removeprefix("NVIDIA ").removeprefix("GeForce ")
                self.addItem("CPU" if device.id == "cpu" else f"{device.id} · {name}", device.id)
