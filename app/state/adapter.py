"""The open adapter, its base model, and the training run that it may belong to."""

from dataclasses import replace

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Done, Event
from weighbridge.engine.api.requests import Check
from weighbridge.engine.api.results.adapters import Diagnosis, RunCheckpoint
from weighbridge.engine.api.results.checkpoints import CheckReport, Inspection

from .checkpoint import CheckpointState
from .tensor_index import TensorTable


class TrainingRun:
    """A run's checkpoints. They stay listed for as long as the run's folder, or one of them, is open.

    `selected` is the path of the adapter that is shown, whether or not it belongs to a run. For a run's folder it is
    the latest checkpoint. `final_adapter` is the run's folder, if an adapter was saved directly in it.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.steps: tuple[RunCheckpoint, ...] = ()
        self.last_healthy: str | None = None
        self.final_adapter: str | None = None
        self.selected = ""

    def select_opened(self, inspection: Inspection) -> None:
        """Select the adapter that was just opened. Forget the run if that adapter is not one of its checkpoints."""
        if inspection.path not in (self.final_adapter, *(step.path for step in self.steps)):
            self.clear()
        self._select(_adapter_path(inspection))

    def add_report(self, report: CheckReport) -> None:
        """List the checkpoints, if this report is about a run's folder."""
        if report.adapter and report.adapter.steps:
            self.steps, self.last_healthy = report.adapter.steps, report.adapter.last_sound
            self.final_adapter = report.path if _adapter_path(report) == report.path else None
            self._select(_adapter_path(report))

    def _select(self, path: str) -> None:
        """Select the path as the engine spells it, since a Windows engine uses backslashes."""
        paths = (step.path for step in self.steps)
        self.selected = next((each for each in paths if each.replace("\\", "/") == path.replace("\\", "/")), path)


def _adapter_path(opened: Inspection | CheckReport) -> str:
    """Return the path that was opened or, if that is a run's folder, the path of its latest checkpoint."""
    latest = next((finding.file for finding in opened.findings if finding.code is Code.TRAINING_RUN), None)
    return f"{opened.path}/{latest}" if latest else opened.path


class AdapterState(CheckpointState):
    """An open adapter. `base` is the base model that the user gave, and `open_model` the path in the Model panel."""

    def __init__(self) -> None:
        super().__init__()
        self.run = TrainingRun()
        self.base = self.open_model = ""
        self._checked_base = ""

    @property
    def diagnosis(self) -> Diagnosis | None:
        return self.report.adapter if self.report else None

    @property
    def base_from_config(self) -> str | None:
        """The base model that the adapter's config names, if the engine has that model."""
        return self.diagnosis.offered_base if self.diagnosis else None

    @property
    def suggested_base(self) -> str:
        """The base model to offer while the user has given none: the config's, or else the open model."""
        return self.base_from_config or self.open_model

    @property
    def base_for_scoring(self) -> str:
        return self.base or self.suggested_base

    @property
    def base_for_merging(self) -> str:
        """The base model to start the Merge dialog with. As a last resort it is one that must be downloaded."""
        settings = self.inspection.adapter if self.inspection else None
        return self.base_for_scoring or (settings.base_model if settings else None) or ""

    @property
    def has_unchecked_base(self) -> bool:
        """Whether `base` has changed since the last check began."""
        return self.inspection is not None and self.base != self._checked_base

    def selected_adapter(self) -> Inspection:
        """Return the open adapter. For a run's folder, give it the path and the name of the selected checkpoint."""
        assert self.inspection
        if (path := self.run.selected) == self.inspection.path or not self.run.steps:
            return self.inspection
        return replace(self.inspection, path=path, name=path.rpartition("/")[2])

    def open(self, inspection: Inspection, table: TensorTable) -> None:
        """Replace the open adapter. Keep the user's base model only if both adapters name the same base."""
        before = self.inspection.adapter if self.inspection else None
        if not (before and inspection.adapter and before.base_model == inspection.adapter.base_model):
            self.base = ""
        self.run.select_opened(inspection)
        super().open(inspection, table)

    def close(self) -> None:
        super().close()
        self.run.clear()

    def check_request(self, path: str, *, checksums: bool) -> Check:
        self._checked_base = self.base
        return Check(path, checksums=checksums, base=self.base or None)

    def add_event(self, event: Event) -> None:
        super().add_event(event)
        if isinstance(event, Done) and self.report:
            self.run.add_report(self.report)
