"""Explains a recording: reads what is new in it, sends its steps, and gathers the findings."""

import importlib
from collections.abc import Iterator, Sequence
from typing import Any, get_args

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.events import Job, Status, StepsRead
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.api.requests import Explain
from weighbridge.engine.api.results.monitoring import DevicePeaks, Explanation, Mark, RecordedRun
from weighbridge.engine.runtime.progress import in_thread
from weighbridge.engine.util.units import abbreviated_list, plural

from . import deaths, endings, not_finite, out_of_memory
from .deaths import Exhaustion
from .fit_settings import fit_settings, reached_bytes
from .recording import Recording
from .stream import Stream
from .wording import Diagnosis, Search

_ROWS_PER_EVENT = 2048
"""Decoding this many holds the window's GIL for about 4 ms."""
_CURED_BY_SETTINGS = (
    Code.OOM_LONG_BATCH,
    Code.OOM_IN_EVALUATION,
    Code.OOM_NEVER_FITTED,
    Code.OOM_FRAGMENTATION,
    Code.OOM_UNEXPLAINED,
)


def explain_recording(recording: Recording, request: Explain) -> Job[Explanation]:
    """Explain the latest run in a recording, and yield the steps of one rank in `StepsRead` events."""
    yield from recording.refresh()
    name, streams = recording.path.name, recording.streams
    if not streams:
        message, remedy = "Nothing has been recorded yet.", "Try again once the training has started."
        return Explanation(
            name, "recording", message, (Finding("note", Code.NOTHING_TO_EXPLAIN, name, message, remedy),)
        )
    dead = deaths.first_to_die(streams)
    blamed, diagnoses = _diagnose(streams, dead)
    shown = _stream_of_rank(streams, request.rank) if request.rank is not None else blamed
    yield from _send_steps(recording, shown, request.first_row)

    event = deaths.exhaustion_of(blamed)
    settings = fit_settings(blamed, event)
    changes = None
    if event and settings and not request.quick and any(map(_is_cured_by_settings, diagnoses)):
        note, changes = yield from _plan(recording, blamed, event, settings)
        diagnoses.append(Diagnosis(note))
    diagnoses += map(Diagnosis, endings.gaps(recording))
    diagnoses.sort(key=lambda each: get_args(Severity).index(each.finding.severity))

    diverged_at = next((each.step for each in diagnoses if _is_divergence(each.finding)), None)
    run = RecordedRun(
        status=(dead or next((each for each in streams if each.status == "running"), shown)).status,
        rank=shown.rank,
        ranks=tuple(stream.rank for stream in streams),
        step_count=len(shown.steps),
        marks=tuple(Mark(each.step, index) for index, each in enumerate(diagnoses) if each.step is not None),
        fit_settings=settings if settings and settings["path"] else None,
        is_tiled=bool(blamed.settings and blamed.settings["is_tiled"]),
        output_folder=blamed.settings["output_folder"] if blamed.settings else None,
        last_checkpoint=not_finite.existing_checkpoint(streams, before_step=diverged_at),
        has_diverged=diverged_at is not None,
        changes_that_fit=changes,
    )
    findings = tuple(each.finding for each in diagnoses)
    return Explanation(name, "recording", _verdict(run, diagnoses), findings, tuple(_devices(streams)), run)


def _diagnose(streams: Sequence[Stream], dead: Stream | None) -> tuple[Stream, list[Diagnosis]]:
    """Return the rank that is most at fault, or else the lowest, and one diagnosis for each cause."""
    diverged, nan = not_finite.diagnose(streams) or (None, None)
    diagnoses = [nan] if nan else []
    exhausted = dead if dead and deaths.exhaustion_of(dead) else next(filter(deaths.exhaustion_of, streams), None)
    if exhausted and (event := deaths.exhaustion_of(exhausted)):
        diagnoses.append(out_of_memory.diagnose(exhausted, event))
    if dead and not ((event := deaths.exhaustion_of(dead)) and not event.is_survived):
        death = endings.death(dead, streams)
        is_raised_for_nan = nan and death.finding.code == Code.RUN_FAILED and (death.step or 0) - (nan.step or 0) <= 1
        diagnoses += [] if is_raised_for_nan else [death]
    if all(each.finding.code != Code.OOM_LEAK for each in diagnoses):
        diagnoses += list(filter(None, map(endings.growing_memory, streams)))[:1]
    return dead or diverged or exhausted or streams[0], diagnoses


def _stream_of_rank(streams: Sequence[Stream], rank: int) -> Stream:
    for stream in streams:
        if stream.rank == rank:
            return stream
    ranks = abbreviated_list([str(stream.rank) for stream in streams], 8)
    raise BadRequest(f"The recording has no rank {rank}.", remedy=f"Choose one of its ranks: {ranks}.")


def _send_steps(recording: Recording, stream: Stream, first_row: int) -> Job[None]:
    """Yield the rows from `first_row` on. Start earlier if rows have changed since, or were another stream's."""
    if first_row > len(stream.steps) or recording.shown not in (None, stream):
        first_row = 0
    elif recording.shown:
        first_row = min(first_row, stream.steps.first_unsent_row)
    recording.shown = stream
    for start in range(max(first_row, 0), len(stream.steps), _ROWS_PER_EVENT):
        yield StepsRead(stream.steps.columns(start, start + _ROWS_PER_EVENT), len(stream.steps))


def _is_divergence(finding: Finding) -> bool:
    return finding.code == Code.RUN_NOT_FINITE and finding.severity == "error"


def _is_cured_by_settings(diagnosis: Diagnosis) -> bool:
    return diagnosis.finding.code in _CURED_BY_SETTINGS and diagnosis.finding.severity == "error"


def _plan(recording: Recording, stream: Stream, event: Exhaustion, settings: dict[str, Any]) -> Job[Search]:
    """Return the planner's note on a run. Whatever stops the planner, the rest of the explanation stands."""
    if (key := repr((stream.header, settings))) in recording.plans:
        return recording.plans[key]
    assert stream.settings and stream.settings["model_config"]
    try:
        if not settings["budget_bytes"]:
            raise BadRequest("The recording does not say how much memory there was.")
        yield from in_thread(lambda: importlib.import_module(".would_fit", __package__), lambda: Status("Starting fit"))
        from .would_fit import would_fit

        config, is_tiled = stream.settings["model_config"], stream.settings["is_tiled"]
        search = yield from would_fit(config, settings, is_tiled=is_tiled, reached_bytes=reached_bytes(stream, event))
    except Exception as error:
        is_missing = isinstance(error, ModuleNotFoundError)
        reason = f"The engine does not have {error.name}." if isinstance(error, ModuleNotFoundError) else str(error)
        remedy = "Use an engine that has torch and transformers." if is_missing else "Plan it with `weighbridge fit`."
        message = f"No change that would fit was searched for. {reason}"
        return Search(Finding("note", Code.NOT_MODELLED, None, message, remedy))
    recording.plans[key] = search
    return search


def _devices(streams: Sequence[Stream]) -> Iterator[DevicePeaks]:
    """Yield the peaks of each rank's device."""
    for stream in streams:
        if device := stream.device:
            held_bytes = (sum(failure["held"].values()) for failure in stream.failures)
            sampled_bytes = stream.sample["process_bytes"] if stream.sample and stream.is_on_cpu else 0
            peak_bytes = max(stream.steps.peak_bytes, sampled_bytes, *held_bytes)
            reserved_bytes = max(stream.steps.reserved_bytes, peak_bytes) if stream.steps.reserved_bytes else None
            yield DevicePeaks(
                device["index"], peak_bytes or None, reserved_bytes, device["name"], device["total_bytes"]
            )


def _verdict(run: RecordedRun, diagnoses: Sequence[Diagnosis]) -> str:
    steps = plural(run.step_count, "step")
    worst = next((each for each in diagnoses if each.verdict), None)
    if worst and (worst.finding.severity == "error" or run.status in ("failed", "interrupted")):
        return worst.verdict
    state = {"running": f"The run is still going, after {steps}", "finished": f"The run finished {steps}"}.get(
        run.status, f"The recording stops after {steps}"
    )
    warnings = sum(each.finding.severity == "warning" for each in diagnoses)
    return f"{state}, with {plural(warnings, 'warning') if warnings else 'no fault found'}."
