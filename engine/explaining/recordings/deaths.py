"""Finds where a process ran out of memory, and which rank's death took the others with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from weighbridge.engine.explaining.messages.parsing import OutOfMemoryMessage, parse_message
from weighbridge.engine.recording.format import Failure, Shape
from weighbridge.engine.util.units import format_size

from .stream import Stream

_NEAR_LIMIT = 0.85


@dataclass(frozen=True)
class Exhaustion:
    """A moment at which a process ran out of memory.

    `kill` is set if it was killed rather than given an exception, and says how near its limit it was.
    """

    step: int
    phase: str
    batch: Shape
    used_bytes: int = 0
    message: str | None = None
    location: str | None = None
    held: Mapping[str, int] = field(default_factory=dict)
    kill: str | None = None
    is_survived: bool = False

    @property
    def figures(self) -> OutOfMemoryMessage | None:
        return parse_message(self.message) if self.message else None

    @property
    def next_step(self) -> int:
        """The first step that had not finished."""
        return max(self.step + (self.phase in ("evaluation", "saving")), 1)


def exhaustion_of(stream: Stream) -> Exhaustion | None:
    """Return the last time that a process ran out of memory, if it ever did."""
    failure = next((each for each in reversed(stream.failures) if each["is_out_of_memory"]), None)
    if failure and not _is_survived(stream, failure):
        return _from_failure(failure, is_survived=False)
    if stream.status == "killed" and not fatal_failure(stream) and (kill := _from_kill(stream)):
        return kill
    return _from_failure(failure, is_survived=True) if failure else None


def fatal_failure(stream: Stream) -> Failure | None:
    """Return the process's last exception, unless it went on to finish another step."""
    return stream.failures[-1] if stream.failures and not _is_survived(stream, stream.failures[-1]) else None


def first_to_die(streams: Sequence[Stream]) -> Stream | None:
    """Return the rank whose death ended the run, or None if none has died.

    Once one rank is gone, the others fail to reach it, or their launcher stops them. Clocks do not show the order,
    because a rank that waits writes nothing. So the kind of death decides first, and the time only between equals.
    """
    deaths = [(order, stream) for stream in streams if (order := _order_of_death(stream))]
    return min(deaths, key=lambda death: death[0])[1] if deaths else None


def _order_of_death(stream: Stream) -> tuple[int, float] | None:
    failure, exhaustion = fatal_failure(stream), exhaustion_of(stream)
    time = failure["time"] if failure else stream.last_time
    kinds = (
        exhaustion and not exhaustion.is_survived,
        not _may_be_lost_contact(failure) if failure else stream.exit_status,
        stream.status == "killed" and not failure,
        failure or stream.status == "failed",
        stream.status == "interrupted",
    )
    return next(((order, time) for order, applies in enumerate(kinds) if applies), None)


def _may_be_lost_contact(failure: Failure) -> bool:
    """Return whether an exception is what NCCL or gloo raises when another rank has gone."""
    name = failure["exception"].rpartition(".")[2]
    return name.startswith("Dist") or (name == "RuntimeError" and failure["phase"] == "backward")


def _is_survived(stream: Stream, failure: Failure) -> bool:
    return stream.steps.last_step >= Exhaustion(failure["step"], failure["phase"], None).next_step and (
        stream.last_step_time > failure["time"]
    )


def _from_failure(failure: Failure, *, is_survived: bool) -> Exhaustion:
    held = {str(name): size_bytes for name, size_bytes in failure["held"].items()}
    step, phase, batch = failure["step"], failure["phase"], failure["batch"]
    message, location = failure["message"], failure["location"]
    return Exhaustion(step, phase, batch, sum(held.values()), message, location, held, is_survived=is_survived)


def _from_kill(stream: Stream) -> Exhaustion | None:
    """Return a killed process's last state, if its RAM was near its limit."""
    readings = []
    if (sample := stream.sample) and sample["time"] >= stream.last_step_time - stream.longest_seconds:
        readings.append((sample["process_bytes"], sample["limit_bytes"]))
    if stream.device and stream.is_on_cpu:
        last_peak = stream.steps.peak_at(-1) if stream.steps else 0
        readings.append(
            (max(last_peak, stream.phase["used_bytes"] if stream.phase else 0), stream.device["total_bytes"])
        )
    for used_bytes, limit_bytes in readings:
        if limit_bytes and used_bytes >= _NEAR_LIMIT * limit_bytes:
            kill = f"It held {format_size(used_bytes)} of the {format_size(limit_bytes)} of RAM that it could use."
            last = stream.phase
            state = (last["step"], last["phase"], last["batch"]) if last else (0, "setup", None)
            return Exhaustion(*state, used_bytes=used_bytes, kill=kill)
    return None
