"""Says why a recorded run ran out of memory, from its history and from the allocator's message."""

from statistics import median_low
from typing import NamedTuple

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.explaining.messages.causes import cause_of, is_plain_shortage
from weighbridge.engine.explaining.messages.parsing import OutOfMemoryMessage
from weighbridge.engine.explaining.messages.sharing import share_out
from weighbridge.engine.util.units import format_size, plural

from . import growth
from .deaths import Exhaustion
from .step_table import StepTable, batch_size
from .stream import Stream
from .wording import Diagnosis, moment, sentences, shape_words, subject

_MIN_LEAK_ROWS = 3
_LONG_BATCH_RATIO = 1.2
_LONG_SECOND_BATCH_RATIO = 2
_CROWDED_SHARE = 0.25
"""With this share of the GPU, other processes are the cause even if the run asked for more than before."""
_SMALLER_RUN = "Use a smaller batch with gradient accumulation, gradient checkpointing, or a shorter sequence."
_HOLDERS = {
    "weights": "weights",
    "gradients": "gradients",
    "optimizer": "the optimizer",
    "other": "activations and all else",
}
_BLAMED_BY_MESSAGE = {
    Code.OOM_FRAGMENTATION: "the free memory was fragmented",
    Code.OOM_OTHER_PROCESS: "another process was using the GPU",
}


class _Cause(NamedTuple):
    """A reason for running out. `summary` ends the verdict's sentence, and `evidence` supports it."""

    code: Code
    summary: str
    evidence: str
    remedy: str


class _Batches(NamedTuple):
    """The size of the batch that ran out, and those of the earlier steps' median and largest."""

    failed: int
    median: int
    largest: int


def diagnose(stream: Stream, event: Exhaustion) -> Diagnosis:
    """Return the one finding that explains why a process ran out of memory."""
    rows = stream.steps.rows_before(event.next_step)
    batches = _compare_batches(stream.steps, event, rows)
    cause = _cause(stream, event, rows, batches)
    verb = "was killed, most likely for running out of memory," if event.kill else "ran out of memory"
    verdict = f"{subject(stream)} {verb} {moment(event.step, event.phase)}: {cause.summary}."
    if event.is_survived:
        verdict = f"{verdict} The script caught the error, and went on."
    message = sentences(
        verdict,
        event.kill,
        cause.evidence,
        _batch_sentence(stream.steps, event, batches),
        _held_sentence(event),
        event.location and f"The allocation came from {event.location}.",
    )
    finding = Finding("warning" if event.is_survived else "error", cause.code, stream.path.name, message, cause.remedy)
    return Diagnosis(finding, event.step, verdict)


def _cause(stream: Stream, event: Exhaustion, rows: int, batches: _Batches | None) -> _Cause:
    """Choose the cause. What changed in the run's own history counts before the state of the device at the end."""
    message = event.figures
    if not stream.is_on_cpu and (
        event.kill or (message and message.backend == "CPU") or event.message == "MemoryError"
    ):
        remedy = "Give the job more RAM, or use fewer DataLoader workers, and less offloading and pinned memory."
        return _Cause(Code.OOM_UNEXPLAINED, "the host's RAM was full, not the GPU", "", remedy)
    leak, device = growth.find_growth(stream.steps, rows, _MIN_LEAK_ROWS), _from_message(message)
    if device and message and not leak and _is_crowded(message):
        return device
    is_long = batches and _is_long(batches, rows) and event.phase in ("forward", "backward")
    if event.phase == "evaluation":
        passed = stream.largest_evaluation
        has_fitted = passed and passed["step"] < event.step and batch_size(passed["batch"]) >= batch_size(event.batch)
        if leak and (has_fitted or leak.size_bytes > _shortfall_bytes(stream.steps, event, rows)):
            return _leak(stream, leak)
        return device if device and has_fitted else _evaluation(stream, rows)
    if leak and not (batches and is_long and _extra_bytes(stream.steps, event, batches, rows) > leak.size_bytes):
        return _leak(stream, leak)
    if batches and is_long:
        return _long_batch(batches)
    return device or (
        _never_fitted(event, rows) if rows <= 1 and event.phase != "saving" else _unexplained(event, rows)
    )


def _is_crowded(message: OutOfMemoryMessage) -> bool:
    is_blamed = cause_of(message, None).code == Code.OOM_OTHER_PROCESS
    return is_blamed and share_out(message).others_bytes >= _CROWDED_SHARE * (message.total_bytes or 0)


def _from_message(message: OutOfMemoryMessage | None) -> _Cause | None:
    """Return the cause that the allocator's own figures show, if they show one."""
    if not message or is_plain_shortage(message):
        return None
    finding = cause_of(message, None)
    summary = _BLAMED_BY_MESSAGE.get(finding.code, "the allocator refused a request")
    return _Cause(finding.code, summary, finding.message, finding.remedy)


def _compare_batches(steps: StepTable, event: Exhaustion, rows: int) -> _Batches | None:
    sizes = [size for size in steps.batch_size[:rows] if size]
    if not (sizes and event.batch):
        return None
    return _Batches(batch_size(event.batch), int(median_low(sizes)), int(max(sizes)))


def _is_long(batches: _Batches, rows: int) -> bool:
    """Return whether a batch was unusually large. The second step needs more than the first even if it is not."""
    ratio = _LONG_BATCH_RATIO if rows > 1 else _LONG_SECOND_BATCH_RATIO
    return batches.failed > batches.largest and batches.failed >= ratio * batches.median


def _extra_bytes(steps: StepTable, event: Exhaustion, batches: _Batches, rows: int) -> float:
    """Estimate how much more memory the failed batch needed than the largest one that fitted."""
    row = steps.batch_size.index(batches.largest)
    scaled_bytes = (steps.peak_at(row) - steps.resting_bytes[row]) * (batches.failed / batches.largest - 1)
    return max(scaled_bytes, _shortfall_bytes(steps, event, rows))


def _shortfall_bytes(steps: StepTable, event: Exhaustion, rows: int) -> int:
    """Return by how much the memory that was held and asked for exceeded the peak of the step before."""
    requested_bytes = (event.figures.requested_bytes or 0) if event.figures else 0
    return event.used_bytes + requested_bytes - steps.peak_at(rows - 1)


def _leak(stream: Stream, leak: growth.Growth) -> _Cause:
    if growth.is_heap_fragmentation(stream, leak):
        remedy = (
            "Pad batches to a few lengths or, on Linux, set MALLOC_MMAP_THRESHOLD_=65536. If the memory still grows, "
            "look for tensors that outlive their step."
        )
        return _Cause(Code.OOM_FRAGMENTATION, "batches of many sizes fragmented the heap", leak.sentence(), remedy)
    return _Cause(Code.OOM_LEAK, "memory leaked from step to step", leak.sentence(), growth.REMEDY)


def _long_batch(batches: _Batches) -> _Cause:
    summary = f"its batch was the longest yet, {batches.failed / batches.median:.1f}× the median"
    remedy = "Cut or drop the longest examples (max_length), or choose settings with which the longest batch fits."
    return _Cause(Code.OOM_LONG_BATCH, summary, "", remedy)


def _evaluation(stream: Stream, rows: int) -> _Cause:
    evidence = f"The step before it peaked at {format_size(stream.steps.peak_at(rows - 1))}." if rows else ""
    remedy = (
        "Evaluate in smaller batches (per_device_eval_batch_size) and under torch.no_grad(). Do not gather every "
        "batch's logits: with Trainer, set prediction_loss_only=True or eval_accumulation_steps."
    )
    summary = "evaluation needs more memory than training" if rows else "evaluation does not fit"
    return _Cause(Code.OOM_IN_EVALUATION, summary, evidence, remedy)


def _never_fitted(event: Exhaustion, rows: int) -> _Cause:
    evidence = "The first step passed only because the optimizer had no state yet." if rows else ""
    remedy = _SMALLER_RUN
    if event.phase in ("setup", "optimizer"):
        remedy = "No batch size changes this. Train a LoRA, or use a 4-bit base, an 8-bit optimizer or more memory."
    return _Cause(Code.OOM_NEVER_FITTED, "these settings never fitted", evidence, remedy)


def _unexplained(event: Exhaustion, rows: int) -> _Cause:
    if event.phase == "saving":
        remedy = "Save in smaller shards, or save only the trained weights, without copying or gathering the model."
        return _Cause(Code.OOM_UNEXPLAINED, "saving needs more memory than training", "", remedy)
    evidence = f"{plural(rows, 'step')} had fitted, with no leak."
    remedy = f"Check what else was using the memory, and leave more room. {_SMALLER_RUN}"
    return _Cause(Code.OOM_UNEXPLAINED, "nothing in the recording sets that step apart", evidence, remedy)


def _batch_sentence(steps: StepTable, event: Exhaustion, batches: _Batches | None) -> str:
    if not event.batch:
        return ""
    failed = f"The batch was {shape_words(event.batch)}"
    if not batches:
        return f"{failed}."
    median, largest = (shape_words(steps.shapes.get(size)) for size in (batches.median, batches.largest))
    if median == largest:
        return f"{failed}; the training batches before it were at most {largest}."
    return f"{failed}; the median training batch before it was {median}, and the largest {largest}."


def _held_sentence(event: Exhaustion) -> str:
    held = sorted(event.held.items(), key=lambda each: -each[1])
    parts = [f"{_HOLDERS.get(name, name)} {format_size(size_bytes)}" for name, size_bytes in held if size_bytes > 0]
    return f"The memory was held by: {', '.join(parts)}." if parts else ""
