"""Runs every check on a measured adapter, and sums up the findings in a one-sentence verdict."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace

from weighbridge.engine.adapters.base.recorded_base import find_recorded_base
from weighbridge.engine.adapters.formats.summary import adapted_layers_and_modules
from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.findings import Finding, errors_in, has_error, worst_first
from weighbridge.engine.api.results.adapters import Diagnosis, ModuleSize
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG
from weighbridge.engine.util.units import plural

from . import rules, runtimes
from .context import AdapterContext, Fault

_MAX_CAUSE_CHARACTERS = 160


def diagnose(
    context: AdapterContext, file_findings: Sequence[Finding], runtime: str | None = None
) -> tuple[tuple[Finding, ...], Diagnosis]:
    """Run every check, and return all the findings, worst first, with a summary of the adapter.

    `file_findings` are those from opening and scanning the files. `runtime` adds the findings for that serving runtime.
    """
    faults = rules.all_faults(context)
    if any(each.file == ADAPTER_CONFIG and each.has(Trait.UNREADABLE_FILE) for each in file_findings):
        faults = [fault for fault in faults if fault.finding.code is not Code.CONFIG_MISSING]
    findings = [*file_findings, *(fault.finding for fault in faults)]
    runtime_verdicts = runtimes.verdicts(context, has_errors=has_error(findings))
    if runtime:
        findings += runtimes.findings(context, runtime)
    if runtime not in (None, "peft"):
        findings = as_errors(findings, Trait.BLOCKS_SERVING)
    applied_paths = _applied_paths(context, faults, file_findings)
    diagnosis = Diagnosis(
        format=context.adapter.format,
        verdict=_verdict(context, applied_paths, errors_in(findings)),
        module_count=len(context.adapter.modules),
        applied_count=len(applied_paths),
        base=context.base.source.name if context.base else None,
        offered_base=None if context.base else find_recorded_base(context.adapter),
        modules=_module_sizes(context),
        runtimes=runtime_verdicts,
    )
    return worst_first(findings), diagnosis


def as_errors(findings: Iterable[Finding], trait: Trait) -> list[Finding]:
    """Return the findings, with the severity changed to `error` on each one whose code has `trait`."""
    return [replace(each, severity="error") if each.has(trait) else each for each in findings]


def _applied_paths(context: AdapterContext, faults: list[Fault], file_findings: Sequence[Finding]) -> set[str]:
    """Return the paths of the modules that would load and work as they were trained."""
    if has_error(each for each in file_findings if not each.has(Trait.NON_FINITE)):
        return set()
    modules = context.adapter.modules
    paths = {module.path for module in modules if not context.base or context.base_weight(module.weight_name)}
    return paths.difference(_unmeasured_paths(context), *(fault.blocked_paths for fault in faults))


def _unmeasured_paths(context: AdapterContext) -> set[str]:
    """Return the paths of the modules whose update could not be measured, usually because it holds NaN or Inf."""
    return {module.path for module in context.adapter.valid_modules} - context.update_stats.keys()


def error_verdict(errors: Sequence[Finding]) -> str:
    """Return a sentence that counts the errors, and gives the code and the cause of the first.

    A long cause loses the details after its colon, and is cut short if it is still too long.
    """
    first = errors[0]
    cause = first.message.partition(". ")[0].removesuffix(".")
    if len(cause) > _MAX_CAUSE_CHARACTERS:
        cause = cause.partition(": ")[0]
    cause = textwrap.shorten(f"{cause}.", _MAX_CAUSE_CHARACTERS + 1, placeholder="…")
    which = "" if len(errors) == 1 else ". The first"
    return f"The adapter has {plural(len(errors), 'error')}{which} ({first.code}): {cause}"


def _verdict(context: AdapterContext, applied_paths: set[str], errors: list[Finding]) -> str:
    modules = context.adapter.modules
    total = plural(len(modules), "module")
    other_errors = [each for each in errors if not each.has(Trait.NON_FINITE)]
    if errors and not other_errors and (count := len(_unmeasured_paths(context))):
        return f"{count:,} of {total} {'holds' if count == 1 else 'hold'} NaN or Inf."
    if errors:
        return error_verdict([*other_errors, *(each for each in errors if each not in other_errors)])
    if not modules:
        return "The adapter has no plain LoRA modules, so only its files and values were checked."
    scales = sorted({each.scale for each in modules if each.path in applied_paths and each.scale is not None})
    extremes = list(dict.fromkeys(str(float(f"{scale:.4g}")) for scale in scales[:1] + scales[-1:]))
    at_scale = f", at {'scales' if len(extremes) > 1 else 'scale'} {' to '.join(extremes)}" if extremes else ""
    state = "apply to this base" if context.base else "are healthy"
    return f"{len(applied_paths):,} of {total} {state}{at_scale}."


def _module_sizes(context: AdapterContext) -> tuple[ModuleSize, ...]:
    measured = {each.arrays[0].name: each for each in context.adapter.modules if each.path in context.update_stats}
    layer_and_module = adapted_layers_and_modules(context.adapter.tensors)
    return tuple(
        ModuleSize(
            module.path,
            tensor_name,
            *layer_and_module[tensor_name],
            module.stored_rank,
            module.scale,
            context.update_stats[module.path].norm,
            context.relative_norm(module.path),
        )
        for tensor_name, module in measured.items()
    )
