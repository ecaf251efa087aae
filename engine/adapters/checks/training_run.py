"""Checks every checkpoint of a training run, to chart the size of the update and to find the last healthy one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from weighbridge.engine.adapters import formats
from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.adapters import RunCheckpoint
from weighbridge.engine.checkpoints.checks.scan import scan
from weighbridge.engine.checkpoints.checks.value_findings import value_findings
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint
from weighbridge.engine.runtime.progress import with_single_status

from . import rules
from .context import AdapterContext
from .measuring import measure_updates
from .opening import is_single_adapter

_MAX_EXCESS_GROWTH = 10
"""During warm-up, the update's norm grows with the square of the step. Growth of this many times more is divergence."""


def check_run(checkpoints: Sequence[tuple[int, Path]]) -> Job[tuple[RunCheckpoint, ...]]:
    """Check each (step, folder) of a run in order, and return its update's norm and the code of its first error."""
    steps: list[RunCheckpoint] = []
    for number, (step, path) in enumerate(checkpoints, 1):
        status = Status(f"Checking the checkpoint of step {step:,} ({number} of {len(checkpoints)})")
        norm, fault = yield from with_single_status(_norm_and_first_error(path), status)
        if not fault and norm and _has_jumped(step, norm, last_healthy(steps)):
            fault = Code.UPDATE_LEAPT
        steps.append(RunCheckpoint(step, str(path), norm, fault))
    return tuple(steps)


def last_healthy(steps: Sequence[RunCheckpoint]) -> RunCheckpoint | None:
    return next((step for step in reversed(steps) if not step.fault), None)


def _has_jumped(step: int, norm: float, previous: RunCheckpoint | None) -> bool:
    if not (previous and previous.norm):
        return False
    return norm > _MAX_EXCESS_GROWTH * previous.norm * (step / max(previous.step, 1)) ** 2


def _norm_and_first_error(path: Path) -> Job[tuple[float | None, Code | None]]:
    try:
        checkpoint = yield from open_checkpoint(path)
        scanned = yield from scan(checkpoint)
        findings = [*value_findings(scanned.non_finite, "adapter", 0), *checkpoint.findings, *scanned.findings]
        findings += scanned.zero_findings
        norm = None
        if is_single_adapter(checkpoint) and not scanned.non_finite:
            context = yield from measure_updates(AdapterContext(formats.read(checkpoint)))
            findings += (fault.finding for fault in rules.all_faults(context))
            norms = [stats.norm for stats in context.update_stats.values()]
            norm = math.hypot(*norms) if norms else None
    except WeighbridgeError as error:
        return None, error.code
    return norm, next((each.code for each in findings if each.severity == "error"), None)


def with_checkpoint_advice(findings: Sequence[Finding], steps: Sequence[RunCheckpoint], run_name: str) -> list[Finding]:
    """Return the findings, with advice on which checkpoint of the training run to use.

    If a finding reports NaN or Inf, the advice becomes its remedy. Otherwise a warning with the advice is added if any
    checkpoint has a fault, other than one that is normal early in a run.
    """
    if healthy := last_healthy(steps):
        advice = f"Use checkpoint-{healthy.step}, the last healthy checkpoint."
    else:
        advice = "No checkpoint of this run is healthy."
    if any(each.has(Trait.NON_FINITE) for each in findings):
        remedy = f"{advice} To train further, retrain in bf16 or with a lower learning rate."
        return [replace(each, remedy=remedy) if each.has(Trait.NON_FINITE) else each for each in findings]
    if broken := [step for step in steps if step.fault and Trait.NORMAL_EARLY_IN_A_RUN not in step.fault.traits]:
        message = (
            f"{len(broken):,} of the run's {len(steps):,} checkpoints have errors or have diverged. "
            f"The first is at step {broken[0].step:,} ({broken[0].fault})."
        )
        return [*findings, Finding("warning", Code.CHECKPOINTS_UNSOUND, run_name, message, advice)]
    return list(findings)
