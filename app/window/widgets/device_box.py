"""The choice of device. Listing the devices imports torch in the worker, so it waits until it is wanted."""

from PySide6.QtCore import QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox

from weighbridge.app.window.engine_client import Engine, JobHandle
from weighbridge.engine.api.requests import ListDevices
from weighbridge.engine.api.results.machine import DeviceList


class DeviceBox(QComboBox):
    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._engine = engine
        self._job: JobHandle | None = None
        self.setAccessibleName("Device")
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self._forget()
        engine.switched.connect(self._forget)

    def _forget(self) -> None:
        self._job = None
        self.clear()
        self.addItem("Best device", "auto")

    @property
    def device(self) -> str:
        return str(self.currentData())

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        if self._job is None:
            # After the scan that opening a model is about to queue.
            QTimer.singleShot(0, self, lambda: self._ask(background=True))

    def showPopup(self) -> None:
        self._ask(background=False)
        super().showPopup()

    def _ask(self, *, background: bool) -> None:
        if self.device == "auto":
            self._job = self._engine.submit(ListDevices(), background=background)
            self._job.done.connect(self._fill)

    def _fill(self, listed: DeviceList) -> None:
        if self.device == "auto":
            self.clear()
            for device in listed.devices:
                name = device.name.removeprefix("NVIDIA ").removeprefix("GeForce ")
                self.addItem("CPU" if device.id == "cpu" else f"{device.id} · {name}", device.id)
