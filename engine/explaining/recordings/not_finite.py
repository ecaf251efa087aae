"""Says where a run's first NaN or Inf arose, and which checkpoint to go back to."""

import math
import os
from collections.abc import Sequence

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.recording.format import NotFinite

from .stream import Stream
from .wording import Diagnosis, sentences

_MAX_SKIPPED_STEPS = 32
"""By then GradScaler has halved its factor from 65,536 to far below 1, so scaling is not what overflows."""
_MAX_SKIPPED_BAD_LOSSES = 5
_REMEDIES = {
    "loss": "Check that step's batch for empty labels or bad values, and prefer bfloat16 to float16.",
    "gradient": "Lower the learning rate, prefer bfloat16 to float16, and look for a log, root or division at zero.",
    "weight": "Lower the learning rate, and keep the trained weights in float32 or bfloat16 rather than float16.",
}


def diagnose(streams: Sequence[Stream]) -> tuple[Stream, Diagnosis] | None:
    """Return the rank on which the first NaN or Inf arose, with its finding. The other ranks only received it."""
    firsts = [(stream, first) for stream in streams if (first := stream.not_finite or _endless_skipping(stream))]
    if not firsts:
        return None
    stream, first = min(firsts, key=lambda each: (each[1]["step"], each[1]["origin"] != "loss"))
    step, origin, parameter = first["step"], first["origin"], first["parameter"]
    place = {
        "loss": "the loss",
        "gradient": f"the gradient of {parameter}" if parameter else "a gradient",
    }.get(origin, f"the weight {parameter}" if parameter else "a weight")
    rank = f" on rank {stream.rank}" if stream.header["world_size"] > 1 else ""
    verdict = f"NaN or Inf first appeared at step {step:,}{rank}, in {place}."
    remedy = _REMEDIES.get(origin, _REMEDIES["weight"])
    if _is_harmless(stream, first):
        message = f"{verdict} Its gradients were finite, and so is the latest loss."
        finding = Finding("warning", Code.RUN_NOT_FINITE, stream.path.name, message, remedy, parameter)
        return stream, Diagnosis(finding, step, verdict)
    skipping = "" if stream.not_finite else "GradScaler has skipped every step since, so nothing is being learnt."
    checkpoint, about_checkpoint = _last_healthy_checkpoint(streams, step)
    message = sentences(verdict, skipping, _lead_up(stream, step), about_checkpoint)
    remedy = sentences(remedy, f"Then resume from {checkpoint}." if checkpoint else "Then start again.")
    finding = Finding("error", Code.RUN_NOT_FINITE, stream.path.name, message, remedy, parameter)
    return stream, Diagnosis(finding, step, verdict)


def existing_checkpoint(streams: Sequence[Stream], before_step: int | None) -> str | None:
    """Return the latest checkpoint that is still on this machine, and is from before a step if one is given."""
    path, _ = _last_healthy_checkpoint(streams, math.inf if before_step is None else before_step)
    return path if path and os.path.lexists(path) else None


def _endless_skipping(stream: Stream) -> NotFinite | None:
    """Return where GradScaler began to skip every step, if it has skipped too many to be finding its scale."""
    bad_losses = min(stream.skipped_in_a_row, stream.bad_losses_in_a_row)
    if bad_losses >= _MAX_SKIPPED_BAD_LOSSES:
        return {"type": "not_finite", "step": stream.steps.step[-bad_losses], "origin": "loss", "parameter": None}
    if (skipped := stream.skipped_in_a_row) >= _MAX_SKIPPED_STEPS:
        return {"type": "not_finite", "step": stream.steps.step[-skipped], "origin": "gradient", "parameter": None}
    return None


def _is_harmless(stream: Stream, first: NotFinite) -> bool:
    """Return whether a loss was NaN without reaching the weights, as happens when a batch has no labels."""
    steps, row = stream.steps, stream.steps.rows_before(first["step"])
    if first["origin"] != "loss" or row >= len(steps) - 1:
        return False
    return all(map(math.isfinite, (steps.gradient_norm[row], steps.loss[-1], steps.gradient_norm[-1])))


def _lead_up(stream: Stream, step: int) -> str:
    """Give the loss and the gradient norm of the step before, which show whether the run was diverging."""
    if not (rows := stream.steps.rows_before(step)):
        return ""
    values = {"loss": stream.steps.loss[rows - 1], "gradient norm": stream.steps.gradient_norm[rows - 1]}
    known = " and ".join(f"a {name} of {value:.4g}" for name, value in values.items() if math.isfinite(value))
    return f"The step before had {known}." if known else ""


def _last_healthy_checkpoint(streams: Sequence[Stream], step: float) -> tuple[str | None, str]:
    """Return the last checkpoint that still holds a save from before a step, and a sentence about it.

    One that still exists is preferred. A path that was saved to several times holds only the last of those saves.
    """
    every = sorted((save["step"], save["path"]) for each in streams for save in each.saves)
    overwritten = {path for saved_step, path in every if saved_step >= step}
    if not (earlier := [save for save in every if save[0] < step]):
        return None, "No checkpoint was saved before it."
    if not (saves := [save for save in earlier if save[1] not in overwritten]):
        return None, f"No healthy checkpoint is left: {earlier[-1][1]} was overwritten after that."
    existing = next((save for save in reversed(saves) if os.path.lexists(save[1])), None)
    saved_step, path = existing or saves[-1]
    absence = "" if existing else " It has been deleted, or is on another machine."
    return path, f"The last healthy checkpoint is {path}, from step {saved_step:,}.{absence}"
