"""Chooses the remedies and next steps to offer for the open model or adapter."""

from typing import Literal, NamedTuple

from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.findings import Finding, errors_in
from weighbridge.engine.api.results.checkpoints import CheckReport
from weighbridge.engine.api.results.scoring import RunScores

from .adapter import AdapterState
from .checkpoint import CheckpointState

Step = Literal[
    "check", "download", "last-healthy", "repair", "consolidate", "fit", "diff", "base", "score", "best", "merge"
]
_MAX_STEPS = 4
_TRAINABLE_FORMATS = ("safetensors", "pytorch")


class Offer(NamedTuple):
    """The steps that apply now, and the one to recommend."""

    steps: tuple[Step, ...]
    best: Step | None


def for_model(state: CheckpointState, *, has_base: bool = False) -> Offer:
    """Return what to offer for a model. `has_base` says that the model that it was merged from is known."""
    if not (model := state.inspection):
        return Offer((), None)
    report, errors = state.report, errors_in(state.findings)
    is_healthy = state.is_readable and not errors
    if report:
        has_no_other_error = all(map(_is_fixed_by_consolidating, errors))
        can_consolidate = "consolidate" in report.accepted_by and has_no_other_error
    else:  # Converting a large checkpoint need not wait for its scan.
        can_consolidate = is_healthy and model.format != "safetensors"
    must_consolidate = can_consolidate and bool(report and report.needs_consolidation)
    can_train = model.format in _TRAINABLE_FORMATS and bool(model.hyperparameters.layers) and not must_consolidate
    return _offer(
        state,
        {
            "repair": state.is_readable and bool(report and _can_repair_model(report)),
            "diff": has_base and is_healthy,
            "fit": can_train and is_healthy,
            "consolidate": state.is_readable and can_consolidate,
        },
        optional={"consolidate": not (must_consolidate or errors)},
    )


def for_adapter(state: AdapterState, *, scores_well: bool = False, compared: RunScores | None = None) -> Offer:
    """Return what to offer for an adapter. If it `scores_well`, what remains is to merge it.

    `compared` is the comparison of its run's checkpoints, which leads to the best one, and from there to a merge.
    """
    report, diagnosis = state.report, state.diagnosis
    if not (report and diagnosis):
        return _offer(state, {}, optional={})
    errors = errors_in(report.findings)
    has_modules = bool(diagnosis.module_count)
    is_writable = bool(diagnosis.runtimes) and diagnosis.format != "gguf"
    has_fault = any(each.code is Code.TRAINING_CHECKPOINT or _is_fixable(each) for each in report.findings)
    suits_all_runtimes = not any(each.outcome in ("changed", "refused") for each in diagnosis.runtimes)
    best = compared.best.path if compared and compared.best else None
    has_other_base = (
        bool(state.base) and not all(map(_is_fixable, errors)) and state.base_from_config not in (None, state.base)
    )
    has_better = best not in (None, state.run.selected)
    return _offer(
        state,
        {
            "best": has_better,
            "repair": is_writable and all(map(_is_fixable, errors)) and (has_fault or not suits_all_runtimes),
            "base": has_other_base or (has_modules and bool(state.suggested_base) and not (state.base or compared)),
            "score": has_modules and not (errors or compared),
            "merge": has_modules and all(each.has(Trait.FIXED_BY_MERGE) for each in errors),
        },
        optional={
            "repair": not has_fault,
            "base": scores_well,
            "score": scores_well,
            "merge": bool(compared) and not best,
        },
    )


def _offer(state: CheckpointState, own: dict[Step, bool], optional: dict[Step, bool]) -> Offer:
    """Add the steps that every checkpoint has to a panel's `own`, which are in order of preference.

    An `optional` step is offered, but never recommended. Checking again gives way if there are many steps.
    """
    if not state.inspection or (state.is_busy and state.report):  # A download is replacing the files.
        return Offer((), None)
    report = state.report
    shared: dict[Step, bool] = {
        "download": bool(state.damaged_download),
        "last-healthy": bool(report and state.last_healthy) and not own.get("best"),
    }
    steps = [step for step, applies in (shared | own).items() if applies]
    best = next((step for step in steps if not optional.get(step)), None)
    if state.is_busy:
        return Offer(tuple(steps), None)
    if len(steps) < _MAX_STEPS:
        steps.append("check")
    return Offer(tuple(steps), best if report else "check")


def _is_fixed_by_consolidating(finding: Finding) -> bool:
    """Consolidating writes a new index, but cannot replace a config that does not parse."""
    return finding.has(Trait.FIXED_BY_CONSOLIDATE) and (finding.code, finding.file) != (Code.BAD_JSON, "config.json")


def _is_fixable(finding: Finding) -> bool:
    return finding.has(Trait.FIXED_BY_REPAIR) or finding.has(Trait.MAY_NEED_ALPHA)


def _can_repair_model(report: CheckReport) -> bool:
    """Return whether a repair has something to fix and would leave no error, since it then writes nothing."""
    fixable = [each for each in report.findings if each.has(Trait.FIXED_BY_REPAIR) and not each.has(Trait.NON_FINITE)]
    return "repair" in report.accepted_by and bool(fixable) and set(errors_in(report.findings)) <= set(fixable)
