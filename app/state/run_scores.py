"""The comparison of a training run's checkpoints on one text, which fills as they are scored."""

import re

from weighbridge.engine.api.events import Done, Event, RunScored
from weighbridge.engine.api.results.scoring import CheckpointScores, RunScores

from .adapter import AdapterState

_CHECKPOINT_FOLDER = re.compile(r"[/\\]checkpoint-[0-9]+([/\\][^/\\]+)?$")
"""Matches the end of a checkpoint's path. PEFT saves a named adapter in a subfolder."""


def open_run_folder(adapter: AdapterState) -> str | None:
    """Return the folder of the training run that is open, or None if no run's checkpoints are known."""
    if not (steps := adapter.run.steps):
        return None
    return adapter.run.final_adapter or _CHECKPOINT_FOLDER.sub("", steps[0].path)


class RunComparison:
    """The latest comparison. A job that is cancelled or fails leaves `scores` with what had arrived.

    `run` is the folder of the run that is compared.
    An earlier comparison stays until the next job has scored a checkpoint.
    """

    def __init__(self) -> None:
        self.run: str | None = None
        self.scores: RunScores | None = None

    @property
    def best(self) -> CheckpointScores | None:
        return self.scores.best if self.scores else None

    def is_of(self, adapter: AdapterState) -> bool:
        """Return whether the compared run is open, even if its folder has only just been opened again."""
        if not (self.run and adapter.inspection):
            return False
        return self.run in (open_run_folder(adapter), adapter.inspection.path)

    def add_event(self, event: Event) -> None:
        match event:
            case RunScored(scores) | Done(RunScores() as scores) if scores.checkpoints or not self.scores:
                self.scores = scores


def chart_steps(scores: RunScores) -> list[float]:
    """Return the step at which to draw each checkpoint. The final adapter goes one mean interval after the last."""
    steps: list[float] = [each.step for each in scores.checkpoints if each.step is not None]
    if len(steps) < len(scores.checkpoints):
        interval = (steps[-1] - steps[0]) / (len(steps) - 1) if len(steps) > 1 else steps[-1]
        steps.append(steps[-1] + (interval or 1))
    return steps
