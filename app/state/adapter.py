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
    """The checkpoints of a training run, which stay listed while the run's folder or any of them is open.

    `selected` is the path of the adapter that is shown, whether or not it belongs to a run. Opening a run's folder
    selects its latest checkpoint. `final_adapter` is the run's folder, if an adapter was saved directly in it.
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
        """Record a training run's checkpoints from a check's report, if the check was of the run's folder."""
        if report.adapter and report.adapter.steps:
            self.steps, self.last_healthy = report.adapter.steps, report.adapter.last_sound
            self.final_adapter = report.path if _adapter_path(report) == report.path else None
            self._select(_adapter_path(report))

    def _select(self, path: str) -> None:
        """Set `selected` to `path`, using the run's own spelling if a checkpoint's path differs only in its slashes.

        An engine on Windows reports paths with backslashes.
        """
        paths = (step.path for step in self.steps)
        self.selected = next((each for each in paths if each.replace("\\", "/") == path.replace("\\", "/")), path)


def _adapter_path(opened: Inspection | CheckReport) -> str:
    """Return the path that was opened or, if that is a run's folder, the path of its latest checkpoint."""
    latest = next((finding.file for finding in opened.findings if finding.code is Code.TRAINING_RUN), None)
    return f"{opened.path}/{latest}" if latest else opened.path


class AdapterState(CheckpointState):
    """The state of the adapter that is open in the Adapter panel.

    `base` is the base model that the user entered. `open_model` is the path of the model that is open in the Model
    panel. `base_from_config` is the base that the adapter's config names, if a check has found it on the engine.
    """

    def __init__(self) -> None:
        super().__init__()
        self.run = TrainingRun()
        self.base = self.open_model = ""
        self.base_from_config: str | None = None
        self._checked_base = ""

    @property
    def diagnosis(self) -> Diagnosis | None:
        return self.report.adapter if self.report else None

    @property
    def last_healthy(self) -> str | None:
        is_faulty = self.has_errors or any(step.fault for step in self.run.steps if step.path == self.run.selected)
        return self.run.last_healthy if is_faulty and self.run.last_healthy != self.run.selected else None

    @property
    def suggested_base(self) -> str:
        """The base model to suggest: the one in the adapter's config, or else the one open in the Model panel."""
        return self.base_from_config or self.open_model

    @property
    def base_for_scoring(self) -> str:
        return self.base or self.suggested_base

    @property
    def base_for_merging(self) -> str:
        """The base model that the Merge dialog starts with.

        It is `base_for_scoring` or, failing that, the model that the adapter's config names, even if that must be
        downloaded.
        """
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
            self.base, self.base_from_config = "", None
        self.run.select_opened(inspection)
        super().open(inspection, table)

    def restore(self, inspection: Inspection, table: TensorTable) -> None:
        base = self.base
        super().restore(inspection, table)
        self.base = self._checked_base = base  # Leaving the field must not start a check.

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
            if self.diagnosis and not self._checked_base:
                self.base_from_config = self.diagnosis.offered_base
