"""Defines a self-test check, runs one, and has helpers that several checks use."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Literal, TypeVar

import torch

from weighbridge.engine.api.errors import OutOfMemory
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.results.selftest import Figure, SelftestCheck
from weighbridge.engine.memory import devices
from weighbridge.engine.runtime.helper_processes import short_message
from weighbridge.engine.runtime.progress import StopFlag, in_thread

_T = TypeVar("_T")


class CannotRun(Exception):
    """Raised to skip a check. The message gives the reason, as a clause with no full stop."""


@dataclass(frozen=True, slots=True)
class Check:
    """One named check. `measure` produces its figures, and `packages` lists what it needs besides torch."""

    name: str
    measure: Callable[[], Job[Sequence[Figure]]]
    packages: tuple[str, ...] = ()


def run(check: Check) -> Job[SelftestCheck]:
    """Run one check and return its result. An exception fails only this check, so that the others still run."""
    start = time.perf_counter()
    figures: Sequence[Figure] = ()
    outcome: Literal["passed", "failed", "skipped"]
    try:
        figures = yield from _measure(check)
    except CannotRun as error:
        outcome, reason = "skipped", str(error)
    except Exception as error:
        outcome, reason = "failed", f"the check raised {type(error).__name__}: {short_message(error)}"
    else:
        failing = ", ".join(figure.name for figure in figures if figure.fails)
        outcome, reason = ("failed", f"out of the allowed range: {failing}") if failing else ("passed", "")
    return SelftestCheck(check.name, outcome, time.perf_counter() - start, tuple(figures), reason or None)


def _measure(check: Check) -> Job[Sequence[Figure]]:
    if missing := [name for name in check.packages if not find_spec(name)]:
        raise CannotRun(f"the engine does not have {', '.join(missing)}")
    devices.release_unused_memory()
    try:
        with devices.suppress_out_of_memory():
            return (yield from check.measure())
    except OutOfMemory:
        pass
    raise too_little_memory()


def too_little_memory() -> CannotRun:
    """Return the exception that skips a check for lack of memory."""
    return CannotRun("the device has too little free memory")


def as_job(call: Callable[..., _T], *arguments: object) -> Callable[[], Job[_T]]:
    """Turn a blocking call into a job. Cancel waits for the call to end, so that it cannot disturb a later job."""
    return lambda: in_thread(partial(call, *arguments), lambda: None, StopFlag())


def size_figure(name: str, size_bytes: int, reference_name: str, reference_bytes: int, tolerance: float) -> Figure:
    """Return a figure for a size that passes if it is within `tolerance`, a fraction, of the reference."""
    minimum, maximum = round(reference_bytes * (1 - tolerance)), round(reference_bytes * (1 + tolerance))
    return Figure(name, "bytes", size_bytes, reference_bytes, reference_name, minimum, maximum)


def reserved_figures(size_bytes: int | None) -> list[Figure]:
    """Return a figure that reports `max_memory_reserved`, or no figure on a device that does not have it."""
    return [] if size_bytes is None else [Figure("reserved", "bytes", size_bytes)]


def finite_or_none(value: float) -> float | None:
    """Return the value, or None if it is NaN or infinite."""
    return value if math.isfinite(value) else None


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the checks can use bfloat16 on this device."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" or torch.backends.mps.is_macos_or_newer(14, 0)


def training_dtype(device: torch.device) -> str:
    """Return the dtype in which to measure speed and memory: float32 on a CPU, where 16 bits may be very slow."""
    return "float32" if device.type == "cpu" else "bfloat16" if has_bfloat16(device) else "float16"
