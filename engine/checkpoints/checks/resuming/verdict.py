"""Words the findings on whether a run, or one of its checkpoints, can be resumed."""

from collections.abc import Iterator, Sequence

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.util.units import abbreviated_list

from .trainer_files import SavedStep

_MAX_REASONS = 3


def about_target(target: SavedStep, fallback: SavedStep | None, *, is_latest: bool, is_intended: bool) -> Finding:
    """Say whether `target` can be resumed, and if not, name the `fallback`.

    `is_intended` means that the run was never meant to be resumed.
    """
    name = target.path.name
    subject = f"{name}, the latest checkpoint," if is_latest else name
    if target.can_resume:
        message = " ".join([f"{subject} can be resumed.", *target.remarks])
        return Finding("note", Code.CAN_RESUME, name, message, f"Pass {target.path} as resume_from_checkpoint.")
    message = f"{subject} cannot be resumed{'' if target.faults else ' where it left off'}. {_reasons(target)}"
    if fallback and fallback.can_resume:
        remedy = f"Resume from {fallback.path.name}, the last that can be resumed."
    elif fallback:
        remedy = f"{fallback.path.name} is the last that Trainer can load, but not in full: {_reasons(fallback)}"
    elif target.faults:
        remedy = (
            "No earlier checkpoint beside it can be resumed. Start a new run, from its weights if they are healthy."
        )
    elif target.is_model_only:
        remedy = "save_only_model leaves those files out. Turn it off for a run that you may need to resume."
    else:
        remedy = "Copy the missing files too, if the original checkpoint has them."
    if fallback and is_latest:
        remedy += f" Give its path, since resume_from_checkpoint=True takes {name}."
    return Finding("note" if is_intended else "warning", Code.CANNOT_RESUME, name, message, remedy)


def about_earlier(earlier: Sequence[SavedStep]) -> Iterator[Finding]:
    """Yield one finding for the earlier checkpoints that cannot be resumed. It is a warning if one is damaged."""
    if unusable := sorted((step for step in earlier if not step.can_resume), key=lambda step: not step.faults):
        first, names = unusable[0], abbreviated_list([step.path.name for step in unusable], 10)
        message = f"Of the earlier checkpoints, {names} cannot be resumed. In {first.path.name}: {_reasons(first)}"
        remedy = "Resume from another checkpoint. For the details of one, check its folder."
        yield Finding("warning" if first.faults else "note", Code.CANNOT_RESUME, first.path.name, message, remedy)


def about_unfinished(names: Sequence[str]) -> Iterator[Finding]:
    if names:
        message = f"Trainer ignores {abbreviated_list(names)}: the name marks a save that did not finish."
        yield Finding("note", Code.CANNOT_RESUME, names[0], message, "Delete it, unless the run is still saving.")


def _reasons(step: SavedStep) -> str:
    reasons = list(dict.fromkeys(step.faults or step.losses))
    more = [f"There are {len(reasons):,} such faults."] if len(reasons) > _MAX_REASONS else []
    return " ".join([*reasons[:_MAX_REASONS], *more])
