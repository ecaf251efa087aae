"""Measures an adapter, applies every rule, and comes to a verdict."""

import os
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from weighbridge.engine.adapters.adapter import Adapter
from weighbridge.engine.adapters.base.measures import Weighing, rounding_of, size_of, weigh
from weighbridge.engine.adapters.formats.recognition import places
from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding, errors_in, has_error, worst_first
from weighbridge.engine.api.results.adapters import Diagnosis, ModuleSize
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.values import has_numbers
from weighbridge.engine.checkpoints.weight_sets import ADAPTER_CONFIG, MODEL_CONFIG
from weighbridge.engine.runtime.progress import PartProgress
from weighbridge.engine.util.units import plural

from . import rules, runtimes
from .case import Case, Fault
from .rules.values import relative_size

_MAX_CAUSE_CHARACTERS = 200


def is_one_adapter(checkpoint: Checkpoint) -> bool:
    """Whether there are tensors to judge. A folder of loose files may hold many adapters."""
    is_whole = not any(part.fault for part in checkpoint.parts)
    return is_whole and len(checkpoint.by_name) == len(checkpoint.tensors) > 0


def measured(case: Case) -> Job[Case]:
    sizes = {}
    for module in case.adapter.pairs:
        if all(has_numbers(factor.dtype) and "complex" not in factor.dtype.name for factor in module.pair):
            if size := size_of(module):
                sizes[module.path] = size
            yield Status("Measuring the updates") if len(sizes) % 32 == 1 else None
    return replace(case, sizes=sizes, weighings={})


def weighed(case: Case, *, sampled: bool = False) -> Job[Case]:
    """Reads the weights that the adapter changes: all of each, or only enough to see what rounding does."""
    fitting = [
        (module, weight)
        for module, weight in case.fitted(case.adapter.pairs)
        if module.path in case.sizes and weight.sources and module.features == weight.features
    ]
    weighings = {}
    if sampled or not (case.base and fitting):
        for module, weight in fitting:
            weighings[module.path] = Weighing(rounding_of(module, weight, case.dtype))
            yield Status("Sampling the base")
        return replace(case, weighings=weighings)
    sizes = [sum(each.dtype.size_bytes(each.elements) for each in weight.sources) for _, weight in fitting]
    progress = PartProgress("Measuring", [(case.base.source.name, sum(sizes))])
    yield from (progress.plan, progress.start())
    for module, weight in fitting:
        for step in weigh(module, weight, case.sizes[module.path], case.dtype):
            if isinstance(step, Weighing):
                weighings[module.path] = step
            else:
                yield progress.advance(weight.sources[0].dtype.size_bytes(step))
    yield from progress.finish()
    return replace(case, weighings=weighings)


def diagnose(
    case: Case, earlier: Sequence[Finding], runtime: str | None = None
) -> tuple[tuple[Finding, ...], Diagnosis]:
    """`earlier` is what opening and scanning the files turned up."""
    faults = [*rules.of_structure(case), *rules.of_contents(case)]
    if any(each.file == ADAPTER_CONFIG and each.has(Trait.UNREADABLE_FILE) for each in earlier):
        faults = [fault for fault in faults if fault.finding.code is not Code.CONFIG_MISSING]
    findings = [*earlier, *(fault.finding for fault in faults)]
    matrix = runtimes.matrix(case, is_faulty=has_error(findings))
    if runtime:
        findings += runtimes.findings(case, runtime)
    if runtime not in (None, "peft"):
        findings = as_errors(findings, Trait.BLOCKS_SERVING)
    applied = _applied(case, faults, earlier)
    diagnosis = Diagnosis(
        format=case.adapter.format,
        verdict=_verdict(case, applied, errors_in(findings)),
        module_count=len(case.adapter.modules),
        applied_count=len(applied),
        base=case.base.source.name if case.base else None,
        offered_base=None if case.base else _cached_base(case.adapter),
        modules=_sizes(case),
        runtimes=matrix,
    )
    return worst_first(findings), diagnosis


def as_errors(findings: Iterable[Finding], trait: Trait) -> list[Finding]:
    """Return the findings, with those that have this trait raised to errors."""
    return [replace(each, severity="error") if each.has(trait) else each for each in findings]


def _applied(case: Case, faults: list[Fault], earlier: Sequence[Finding]) -> set[str]:
    if has_error(each for each in earlier if not each.has(Trait.NON_FINITE)):
        return set()
    modules = [module for module, _ in case.fitted(case.adapter.modules)] if case.base else case.adapter.modules
    return {module.path for module in modules}.difference(_unmeasured(case), *(fault.stops for fault in faults))


def _unmeasured(case: Case) -> set[str]:
    return {module.path for module in case.adapter.pairs} - case.sizes.keys()


def error_verdict(errors: Sequence[Finding]) -> str:
    """Count the errors, and name the first by its code and its first sentence."""
    first = errors[0]
    cause = textwrap.shorten(first.message.partition(". ")[0], _MAX_CAUSE_CHARACTERS, placeholder="…")
    which = "" if len(errors) == 1 else ". The first"
    return f"It has {plural(len(errors), 'error')}{which} ({first.code}): {cause.removesuffix('.')}."


def _verdict(case: Case, applied: set[str], errors: list[Finding]) -> str:
    modules = plural(len(case.adapter.modules), "module")
    other_errors = [each for each in errors if not each.has(Trait.NON_FINITE)]
    if errors and not other_errors and (count := len(_unmeasured(case))):
        return f"{count:,} of {modules} {'holds' if count == 1 else 'hold'} NaN or Inf."
    if errors:
        return error_verdict([*other_errors, *(each for each in errors if each not in other_errors)])
    if not case.adapter.modules:
        return "It has no plain LoRA modules, so only its files and values were checked."
    scales = sorted({each.scale for each in case.adapter.modules if each.path in applied and each.scale is not None})
    shown = list(dict.fromkeys(str(float(f"{scale:.4g}")) for scale in scales[:1] + scales[-1:]))
    at = f", at scale{'s' * (len(shown) > 1)} {' to '.join(shown)}" if shown else ""
    state = "apply to this base" if case.base else "are sound"
    return f"{len(applied):,} of {modules} {state}{at}."


def _sizes(case: Case) -> tuple[ModuleSize, ...]:
    modules = {module.arrays[0].name: module for module in case.adapter.modules if module.path in case.sizes}
    cells = places(case.adapter.tensors)
    return tuple(
        ModuleSize(
            m.path, name, *cells[name], m.stored_rank, m.scale, case.sizes[m.path].norm, relative_size(case, m.path)
        )
        for name, m in modules.items()
    )


def _cached_base(adapter: Adapter) -> str | None:
    """The folder of the base that the config names, if it is on this machine."""
    name = adapter.settings.get("base_model_name_or_path")
    if not name or not name.isprintable() or name.startswith(("//", "\\\\")):  # A share would be a connection.
        return None
    from huggingface_hub.constants import HF_HUB_CACHE  # The functions that look there take a while to import.

    repo = Path(HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    try:
        folder = Path(name) if os.path.isdir(name) else repo / "snapshots" / (repo / "refs/main").read_text().strip()  # noqa: PTH112
        has_weights = any(path.suffix in (".safetensors", ".bin") for path in folder.iterdir())
        return str(folder.absolute()) if has_weights and (folder / MODEL_CONFIG).is_file() else None
    except (OSError, ValueError):
        return None
