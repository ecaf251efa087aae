"""The findings for a run that was killed, failed or is leaking, and for a recording with gaps."""

import math
import socket
from collections.abc import Iterator, Sequence

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.util.units import abbreviated_list, format_size, plural

from . import growth
from .deaths import fatal_failure
from .recording import Recording
from .stream import Stream
from .wording import Diagnosis, moment, sentences, shape_words, subject

_MIN_GROWING_ROWS = 18
_MIN_GROWING_BYTES = 64 << 20
_KILLED_REMEDY = (
    "Look in the scheduler's log for a time limit or pre-emption, in `dmesg` for the kernel's out-of-memory killer, "
    "and in the run's output for a crash."
)


def death(stream: Stream, ranks: Sequence[Stream]) -> Diagnosis:
    """Explain the end of a process that did not finish, and did not run out of memory."""
    failure = fatal_failure(stream)
    state = failure or stream.phase
    when = moment(state["step"], state["phase"]) if state else moment(0, "setup")
    if not failure and state and state["phase"] == "optimizer" and state["step"] == stream.steps.last_step:
        when = f"after step {state['step']:,}"
    severity: Severity = "error"
    if stream.exit_status and not failure:
        severity, code, verb = "warning", Code.RUN_FAILED, f"exited with status {stream.exit_status}"
        detail, remedy = "The script called sys.exit.", "Look at the end of the run's own output for its reason."
    elif failure or stream.status == "failed":
        code, verb = Code.RUN_FAILED, f"failed with {failure['exception']}" if failure else "failed"
        detail = f"It was raised at {failure['location']}." if failure and failure["location"] else ""
        remedy = "The traceback is in the run's own output. A recording leaves it out, since it can quote your data."
    elif stream.status == "interrupted":
        severity, code, verb, detail = "warning", Code.RUN_KILLED, "was interrupted", ""
        remedy = "If you did not stop it yourself, look in the scheduler's log for a time limit or pre-emption."
    else:
        code, verb, detail, remedy = Code.RUN_KILLED, "was killed", _why_killed(stream), _KILLED_REMEDY
    verdict = f"{subject(stream)} {verb} {when}."
    message = sentences(verdict, detail, _last_state(stream), _other_deaths(stream, ranks))
    return Diagnosis(Finding(severity, code, stream.path.name, message, remedy), state and state["step"], verdict)


def _why_killed(stream: Stream) -> str:
    host = stream.header["host"]
    if host != socket.gethostname():
        return f"Its recording has no end, and has long been silent. It ran on {host}, which was not asked."
    full_disk = " Its last line is cut short, so a full disk may have stopped the recording first." * stream.is_cut
    return f"Its process, {stream.header['pid']}, is gone, and its recording has no end.{full_disk}"


def _other_deaths(first: Stream, ranks: Sequence[Stream]) -> str:
    """Mention how the other ranks died, since the order of their deaths is inferred."""
    others = []
    for stream in ranks:
        if stream is not first and (failure := fatal_failure(stream)):
            others.append(f"rank {stream.rank} ({failure['exception']})")
        elif stream is not first and stream.status == "killed":
            others.append(f"rank {stream.rank} (killed)")
    return f"Other ranks ended too, most likely as a result: {abbreviated_list(others)}." if others else ""


def _last_state(stream: Stream) -> str:
    steps, phase, sample = stream.steps, stream.phase, stream.sample
    loss = f", with a loss of {steps.loss[-1]:.4g}" if steps and math.isfinite(steps.loss[-1]) else ""
    total_bytes = stream.device and stream.device["total_bytes"]
    limit = f" of {format_size(total_bytes)}" if total_bytes else ""
    return sentences(
        f"The last recorded step was {steps.last_step:,}{loss}." if steps else "No step had finished.",
        f"The batch was {shape_words(phase['batch'])}." if phase and phase["batch"] else "",
        f"It was using {format_size(phase['used_bytes'])}{limit}." if phase else "",
        f"The process had reached {format_size(sample['process_bytes'])} of RAM." if sample else "",
        f"Its last checkpoint is {stream.saves[-1]['path']}." if stream.saves else "",
    )


def growing_memory(stream: Stream) -> Diagnosis | None:
    """Warn of a leak in a run that has not run out of memory because of it."""
    leak = growth.find_growth(stream.steps, len(stream.steps), _MIN_GROWING_ROWS)
    if not leak or leak.size_bytes < _MIN_GROWING_BYTES or growth.is_heap_fragmentation(stream, leak):
        return None
    forecast = ""
    if stream.device and (total_bytes := stream.device["total_bytes"]):
        room_bytes = max(total_bytes - stream.steps.peak_at(-1), 0)
        last_step = leak.last_step + int(room_bytes / leak.bytes_per_step)
        forecast = f"At that rate, {format_size(total_bytes)} is full by step {last_step:,}."
    message = sentences(leak.sentence(), forecast)
    return Diagnosis(Finding("warning", Code.MEMORY_GROWING, stream.path.name, message, growth.REMEDY), leak.first_step)


def gaps(recording: Recording) -> Iterator[Finding]:
    """Yield a finding for each thing that the explanation could not take into account."""

    def gap(severity: Severity, file: str | None, message: str, remedy: str) -> Finding:
        return Finding(severity, Code.RECORDING_INCOMPLETE, file, message, remedy)

    copy_again = "If the recording was copied, copy it again. The rest of it has been read."
    for path in recording.unreadable:
        yield gap("warning", path.name, f"{path.name} has a damaged header, and was left out.", copy_again)
    for stream in recording.streams:
        name = stream.path.name
        if stream.damaged_lines:
            yield gap(
                "warning", name, f"{plural(stream.damaged_lines, 'line')} of {name} could not be read.", copy_again
            )
        if stream.status == "unknown":
            message = f"The recorder stopped after step {stream.steps.last_step:,}, and the training went on."
            yield gap("warning", name, message, "Check that the disk had room. The run's output gives the reason.")
    ranks = {stream.rank for stream in recording.streams}
    world_size = max(stream.header["world_size"] for stream in recording.streams)
    if len(ranks) < world_size:
        message = f"Only {len(ranks)} of the run's {world_size:,} ranks were read, so a fault may lie in another."
        yield gap("note", None, message, "Put every rank's stream into one folder, and explain that folder.")
    if earlier := recording.earlier_runs:
        names = abbreviated_list([path.relative_to(recording.path).as_posix() for path in reversed(earlier)])
        message = f"This is the latest of {len(earlier) + 1:,} runs in the folder. Before it came {names}."
        yield gap("note", None, message, "To explain an earlier run, give the path of its stream.")
