"""Opens a checkpoint again after a restart."""

from PySide6.QtCore import QObject, Signal

from weighbridge.app.state.tensor_index import TensorTable
from weighbridge.app.window.engine_client import EngineClient, JobHandle
from weighbridge.engine.api.codes import Trait
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Inspect
from weighbridge.engine.api.results.checkpoints import Inspection


class Reopener(QObject):
    """Reads a checkpoint's headers in the background, and drops it quietly if it is gone.

    `path` is the checkpoint that is still to be opened. It is kept if the engine cannot be reached, for the next start.
    """

    opened = Signal(object, object)
    """Carries the checkpoint's `Inspection` and its `TensorTable`."""

    def __init__(self, parent: QObject, engine: EngineClient) -> None:
        super().__init__(parent)
        self.path, self._engine = "", engine
        self._job: JobHandle | None = None

    def open(self, path: str) -> None:
        self.abandon()
        self.path, table = path, TensorTable()
        self._job = job = self._engine.submit(Inspect(path), background=True)
        job.tensors_listed.connect(lambda event: table.extend(event.tensors))
        job.done.connect(lambda inspection: self._on_done(inspection, table))
        job.failed.connect(self._on_failed)

    def abandon(self) -> None:
        """Forget the checkpoint, because the user has opened another or changed the engine's host."""
        if self._job:
            self._job.abandon()
        self.path, self._job = "", None

    def _on_done(self, inspection: Inspection, table: TensorTable) -> None:
        self.path, self._job = "", None
        self.opened.emit(inspection, table)

    def _on_failed(self, finding: Finding) -> None:
        if not finding.has(Trait.ENGINE_UNREACHABLE):
            self.path, self._job = "", None
