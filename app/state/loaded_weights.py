"""Whether the open model's weights are loaded in the worker."""

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Done, Ending, Event, WorkerLost
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.machine import LoadedWeightsInfo
from weighbridge.engine.util.units import format_size

_UNLOADED_BY_CANCEL = Finding(
    "note",
    Code.ENGINE_RESTARTED,
    None,
    "The engine was restarted to cancel a job immediately, which unloaded the model's weights.",
    "Press Load to load the weights again.",
)


class LoadedWeights:
    """The device and the size of the weights that the worker holds, and whether a load or an unload is running."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Record that no weights are loaded and no job is running."""
        self.resident = LoadedWeightsInfo()
        self.is_loading = self.is_unloading = False
        self._was_lost = False

    @property
    def can_load(self) -> bool:
        return not (self.resident.device or self.is_loading)

    @property
    def can_unload(self) -> bool:
        return bool(self.resident.device) and not self.is_unloading

    @property
    def status(self) -> str:
        if self.is_loading or self.is_unloading:
            return "Loading…" if self.is_loading else "Unloading…"
        if self.resident.device:
            return f"{format_size(self.resident.size_bytes)} on {self.resident.device}"
        return "Unloaded: the engine was restarted" if self._was_lost else "Not loaded"

    def begin_load(self) -> None:
        self.reset()
        self.is_loading = True

    def begin_unload(self) -> None:
        self.is_unloading = True

    def add_event(self, event: Event) -> None:
        """Update the state with an event of a Load or an Unload job."""
        if isinstance(event, Ending):
            self.reset()
        if isinstance(event, Done) and isinstance(event.result, LoadedWeightsInfo):
            self.resident = event.result

    def lose_worker(self, event: WorkerLost) -> Finding | None:
        """Record that the worker has exited, and so holds no weights.

        Return a note for the user if weights were loaded and the worker was killed to cancel a job, or else None.
        """
        if not self.resident.device:
            return None
        self.reset()
        self._was_lost = True
        return _UNLOADED_BY_CANCEL if event.killed_to_cancel else None
