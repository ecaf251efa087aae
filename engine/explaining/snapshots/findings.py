"""The findings about a snapshot: its out-of-memory errors, and what its trace does not show."""

from dataclasses import replace
from operator import index as as_int

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.api.results.monitoring import Holder
from weighbridge.engine.explaining.messages.parsing import OutOfMemoryMessage
from weighbridge.engine.explaining.messages.placing import diagnose
from weighbridge.engine.explaining.messages.stacks import Frame
from weighbridge.engine.util.units import abbreviated_list, format_size

from .layouts import Device, read_frames
from .replay import Gap, History

_RECORD_FROM_THE_START = "Call `torch.cuda.memory._record_memory_history()` before the model is loaded"
_RECORD_EVERYTHING = "Record without `skip_actions`, and dump the snapshot before turning the recording off."
_GAPS: dict[Gap, tuple[Severity, str, str]] = {
    Gap.NO_TRACE: (
        "note",
        "There is no trace for {}, so the figures are those of the final state. The run's peak may have been higher.",
        f"{_RECORD_FROM_THE_START}, for a timeline and the true peak.",
    ),
    Gap.STARTS_MID_RUN: (
        "note",
        "The trace of {} starts in mid-run, or its oldest events were dropped. An earlier peak would not show, and "
        "memory that was allocated before it may have no line of code.",
        f"{_RECORD_FROM_THE_START}, with a larger `max_entries`.",
    ),
    Gap.SKIPPED_ACTIONS: (
        "warning",
        "The trace of {} leaves out either all allocations or all frees, so the figures are those of the final state.",
        _RECORD_EVERYTHING,
    ),
    Gap.LOST_EVENTS: (
        "warning",
        "The trace of {} lacks some events that lead to the final state, so its peaks are approximate.",
        _RECORD_EVERYTHING,
    ),
    Gap.UNKNOWN_ALLOCATOR: (
        "note",
        "The addresses in the trace of {} do not follow PyTorch's allocator, so the allocated peak counts rounded "
        "requests, and may be up to 1 MiB low for each large block.",
        "Nothing needs fixing. A modified build of torch does this, and so does skipping the segments' events.",
    ),
}


def gap_findings(gaps: dict[int, Gap | None], file: str) -> list[Finding]:
    """Return a finding for each kind of gap, which names the devices that have it."""
    return [
        Finding(severity, Code.TRACE_INCOMPLETE, file, message.format(abbreviated_list(names, most=8)), remedy)
        for gap, (severity, message, remedy) in _GAPS.items()
        if (names := [f"GPU {index}" for index, found in gaps.items() if found is gap])
    ]


def last_failure(device: Device) -> int | None:
    """Return the number of the last `oom` event in the device's trace."""
    return max((number for number, event in enumerate(device.events) if event.action == "oom"), default=None)


def diagnose_failure(
    index: int, device: Device, history: History, number: int, holders: tuple[Holder, ...], file: str
) -> tuple[Finding, str]:
    """Return the finding and the verdict for the `oom` event with this number. `holders` held the memory then."""
    event, point = device.events[number], min(number, len(history.events))
    message = OutOfMemoryMessage(
        "CUDA",
        device=index,
        requested_bytes=event.size_bytes,
        free_bytes=None if event.device_free_bytes is None else as_int(event.device_free_bytes),
        allocated_bytes=history.allocated_bytes[point],
        reserved_bytes=history.reserved_bytes[point],
    )
    finding, verdict = diagnose(message, file, list(read_frames(event.frames)))
    remarks = [finding.message]
    if named := next((holder for holder in holders if holder.file), None):
        place = Frame(named.file or "", named.line, named.function or "")
        remarks.append(f"The line that held the most was {place}, with {format_size(named.size_bytes)}.")
    if (count := sum(each.action == "oom" for each in device.events)) > 1:
        remarks.append(f"This is the last of {count:,} failed requests.")
    if finding.code != Code.OOM_FRAGMENTATION:
        remarks.append("A snapshot does not show other processes or a memory fraction, so those were not checked.")
    elif device.is_expandable:
        remedy = "Expandable segments are already on. Use fewer streams or CUDA graphs, since each has its own cache."
        finding = replace(finding, remedy=remedy)
    return replace(finding, message=" ".join(remarks)), verdict
