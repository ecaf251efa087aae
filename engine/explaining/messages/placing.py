"""Adds to an out-of-memory finding what the call stack and the progress bar say: the phase, the step and the line."""

from collections.abc import Sequence
from dataclasses import replace

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding

from .causes import USE_LESS, cause_of, device_name, is_plain_shortage
from .context import Progress
from .parsing import OutOfMemoryMessage
from .stacks import Frame, Phase, phase_of, users_frame

_REMEDIES = {
    Phase.EVALUATION: "Lower the evaluation's batch size (per_device_eval_batch_size), and evaluate under "
    "`torch.no_grad()`. If Trainer keeps the logits for metrics, set eval_accumulation_steps or "
    "preprocess_logits_for_metrics.",
    Phase.LOADING: "Load the model in bfloat16 or in 4 bits, spread it over several GPUs, or choose a smaller one. In "
    "a notebook, restart the kernel to drop earlier copies. `weighbridge fit` says what a model needs.",
    Phase.OPTIMIZER: "The optimizer's state does not depend on the batch. Train a LoRA adapter, use an 8-bit or fused "
    "optimizer, or shard the state over several GPUs. `weighbridge fit` compares these.",
    Phase.LOSS: "The logits take tokens × vocabulary floats, several times over. Lower the batch size or the length, "
    "or compute the loss in tiles with `weighbridge.engine.kernels.patch`.",
}
_VERDICTS = {
    Code.OOM_FRAGMENTATION: ", because of fragmentation",
    Code.OOM_OTHER_PROCESS: ", because another process held part of it",
    Code.OOM_NEVER_FITTED: ": the run never fitted",
}


def diagnose(
    message: OutOfMemoryMessage, file: str, stack: Sequence[Frame], progress: Progress | None = None
) -> tuple[Finding, str]:
    """Return the finding for an error that was raised in `stack`, and a verdict of one sentence."""
    finding, phase = cause_of(message, file), phase_of(stack)
    if is_plain_shortage(message):
        finding = _refine(finding, message, phase, progress)
    when = " ".join(filter(None, (phase and phase.value, _step(phase, progress))))
    frame = users_frame(stack)
    if place := ", ".join(filter(None, (when, frame and f"at {frame}"))):
        finding = replace(finding, message=f"{finding.message} It happened {place}.")
    return finding, f"{device_name(message)} ran out of memory {when}".rstrip() + f"{_VERDICTS.get(finding.code, '')}."


def _refine(finding: Finding, message: OutOfMemoryMessage, phase: Phase | None, progress: Progress | None) -> Finding:
    """Name the cause of a plain shortage, if the moment at which it happened shows one."""
    if phase is Phase.EVALUATION:
        return replace(finding, code=Code.OOM_IN_EVALUATION, remedy=_REMEDIES[phase])
    if phase and finding.remedy == USE_LESS:
        finding = replace(finding, remedy=_REMEDIES.get(phase, USE_LESS))
    never_stepped = not progress.has_advanced if progress else phase is Phase.LOADING
    # With no figures at all, even a GPU that another process has filled looks the same.
    if never_stepped and message.detail:
        remedy = _REMEDIES[phase] if phase is Phase.LOADING else finding.remedy
        return replace(finding, code=Code.OOM_NEVER_FITTED, remedy=remedy)
    return finding


def _step(phase: Phase | None, progress: Progress | None) -> str | None:
    if progress is None or phase is Phase.LOADING:
        return None
    finished, total = progress.finished_steps, progress.total_steps
    if phase in (Phase.EVALUATION, Phase.SAVING) or finished >= total:
        return f"after step {finished:,} of {total:,}" if finished else None
    return f"at step {finished + 1:,} of {total:,}"
