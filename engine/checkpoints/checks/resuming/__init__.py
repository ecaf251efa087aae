"""Finds which of a run's checkpoints can be resumed."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.runs import step_folders, step_of
from weighbridge.engine.runtime.progress import with_single_status

from . import verdict
from .saved_values import check_saved_values
from .trainer_files import SavedStep, has_resumable_state, has_trainer_files, read_step

_STATUS = Status("Checking whether training can be resumed")
_ValueCheck = Callable[[SavedStep], Job[None]]


def check_resuming(checkpoint: Checkpoint, findings: Sequence[Finding] | None = None) -> Job[list[Finding]]:
    """Say whether Trainer can resume from the checkpoint, or from each one of the run that was opened.

    `findings` are the results of the checkpoint's scan, which spare its weights a second reading.
    """
    check_values = partial(check_saved_values, scanned=checkpoint, findings=findings)
    opened_as_run = any(each.code is Code.TRAINING_RUN for each in checkpoint.findings)
    own = _own_folder(checkpoint)
    if own and not opened_as_run:
        return (yield from with_single_status(_check_one(own, check_values), _STATUS))
    run = own.parent if own else checkpoint.path
    if not any(has_trainer_files(path) for _, path in step_folders(run)):
        return []
    # A run's folder that has weights of its own is finished, and its checkpoints' values no longer matter.
    return (yield from with_single_status(_check_run(run, check_values if opened_as_run else None), _STATUS))


def _own_folder(checkpoint: Checkpoint) -> Path | None:
    """Return the Trainer checkpoint that the weights are in. FSDP and a named adapter put them in a subfolder."""
    folder = checkpoint.folder.absolute()
    if step_folders(folder):
        return None
    if step_of(folder) is not None:
        is_trainers = has_trainer_files(folder) or any(has_trainer_files(path) for path in _earlier_folders(folder))
        return folder if is_trainers else None
    if has_resumable_state(folder):
        return folder
    return folder.parent if step_of(folder.parent) is not None and has_trainer_files(folder.parent) else None


def _earlier_folders(folder: Path) -> list[Path]:
    """Return the checkpoints that were saved before this one, the latest first."""
    return [path for step, path in reversed(step_folders(folder.parent)) if step < (step_of(folder) or 0)]


def _check_one(folder: Path, check_values: _ValueCheck) -> Job[list[Finding]]:
    steps = []
    for path in (folder, *_earlier_folders(folder)):
        steps.append(step := (yield from read_step(path)))
        if step.can_resume:
            yield from check_values(step)
        if step.can_resume or (len(steps) > 1 and _saves_only_models(steps)):
            break
    return [verdict.about_target(steps[0], _fallback(steps), is_latest=False, is_intended=_saves_only_models(steps))]


def _check_run(run: Path, check_values: _ValueCheck | None) -> Job[list[Finding]]:
    """Read every checkpoint's headers, but values only from the latest back to the first that can be resumed."""
    steps: list[SavedStep] = []
    for _, path in reversed(step_folders(run)):
        step = yield from read_step(path)
        if step.can_resume and not any(later.can_resume for later in steps):
            if check_values:
                yield from check_values(step)
            else:
                step.remarks.append("Its values were not read, since the run has saved its final weights.")
        steps.append(step.without_headers())
    if not steps:  # They have just been deleted.
        return []
    is_intended, fallback = _saves_only_models(steps), _fallback(steps)
    earlier = [] if is_intended else [step for step in steps[1:] if step is not fallback]
    return [
        verdict.about_target(steps[0], fallback, is_latest=True, is_intended=is_intended),
        *verdict.about_earlier(earlier),
        *verdict.about_unfinished(sorted(path.name for path in run.glob("tmp-checkpoint-*"))),
    ]


def _saves_only_models(steps: Sequence[SavedStep]) -> bool:
    return all(step.is_model_only and not step.faults for step in steps)


def _fallback(steps: Sequence[SavedStep]) -> SavedStep | None:
    """Return the best of the steps after the first: one that resumes in full, or else one that at least loads."""
    loadable = [step for step in steps[1:] if step.can_resume or (steps[0].faults and not step.faults)]
    return max(loadable, key=lambda step: step.can_resume, default=None)
