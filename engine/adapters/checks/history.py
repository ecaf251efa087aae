"""A training run, checkpoint by checkpoint: how large the update was, and which is the last sound one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from weighbridge.engine.adapters import formats
from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.adapters import RunStep
from weighbridge.engine.checkpoints.checks.scan import scan
from weighbridge.engine.checkpoints.checks.value_findings import value_findings
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint
from weighbridge.engine.runtime.progress import quietly

from . import rules
from .case import Case
from .diagnosis import is_one_adapter, measured

_LEAP = 10
"""Under warm-up the update grows with the square of the step. This many times more is a blow-up, though finite."""


def follow(checkpoints: Sequence[tuple[int, Path]]) -> Job[tuple[RunStep, ...]]:
    steps: list[RunStep] = []
    for number, (step, path) in enumerate(checkpoints, 1):
        norm, fault = yield from quietly(
            _judge(path), Status(f"Checking step {step:,}, {number} of {len(checkpoints)}")
        )
        last = last_sound(steps)
        if not fault and norm and last and last.norm and norm > _LEAP * last.norm * (step / max(last.step, 1)) ** 2:
            fault = Code.UPDATE_LEAPT
        steps.append(RunStep(step, str(path), norm, fault))
    return tuple(steps)


def last_sound(steps: Sequence[RunStep]) -> RunStep | None:
    return next((step for step in reversed(steps) if not step.fault), None)


def _judge(path: Path) -> Job[tuple[float | None, Code | None]]:
    try:
        checkpoint = yield from open_checkpoint(path)
        scanned = yield from scan(checkpoint)
        findings = [*value_findings(scanned.non_finite, "adapter", 0), *checkpoint.findings, *scanned.findings]
        norm = None
        if is_one_adapter(checkpoint) and not scanned.non_finite:
            case = yield from measured(Case(formats.read(checkpoint)))
            findings += (fault.finding for fault in (*rules.of_structure(case), *rules.of_contents(case)))
            norm = math.hypot(*(size.norm for size in case.sizes.values())) if case.sizes else None
    except WeighbridgeError as error:
        return None, error.code
    return norm, next((each.code for each in findings if each.severity == "error"), None)


def with_advice(findings: Sequence[Finding], steps: Sequence[RunStep], file: str) -> list[Finding]:
    """Points the findings that call for an earlier checkpoint to the right one."""
    sound, broken = (
        last_sound(steps),
        [step for step in steps if step.fault and Trait.NORMAL_EARLY_IN_A_RUN not in step.fault.traits],
    )
    advice = f"Use checkpoint-{sound.step}, the last sound checkpoint." if sound else "No checkpoint is sound."
    retrain = f"{advice} To go further, retrain in bf16 or with a lower learning rate."
    found = [replace(each, remedy=retrain) if each.has(Trait.NON_FINITE) else each for each in findings]
    if broken and found == list(findings):
        first = broken[0]
        message = f"{len(broken):,} of {len(steps):,} checkpoints are unsound; at step {first.step:,}: {first.fault}."
        found.append(Finding("warning", Code.CHECKPOINTS_UNSOUND, file, message, advice))
    return found
