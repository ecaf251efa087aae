"""Repairs an adapter in memory, and lists the changes and the findings that remain. Nothing is written here."""

from contextlib import suppress
from dataclasses import dataclass, replace

from weighbridge.engine.adapters.adapter import Adapter
from weighbridge.engine.adapters.base.base_model import BaseModel
from weighbridge.engine.adapters.base.opening import base_from_checkpoint, open_base
from weighbridge.engine.adapters.base.recorded_base import find_recorded_base
from weighbridge.engine.adapters.checks import rules, runtimes
from weighbridge.engine.adapters.checks.context import AdapterContext
from weighbridge.engine.adapters.checks.diagnosis import diagnose
from weighbridge.engine.adapters.checks.measuring import compare_with_base, measure_updates
from weighbridge.engine.adapters.checks.opening import OpenedAdapter
from weighbridge.engine.adapters.checks.rules import against_base
from weighbridge.engine.adapters.checks.rules.vocabulary import has_all_resized_weights
from weighbridge.engine.adapters.checks.runtime_features import REMOVABLE_BY_REPAIR, used_features
from weighbridge.engine.adapters.checks.tokenizer import check_adapter_tokenizer
from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.errors import BadRequest, Unsupported, WeighbridgeError, raise_first_error
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding, errors_in, has_error
from weighbridge.engine.api.requests import Repair
from weighbridge.engine.api.results.adapters import Edit
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG, ADAPTER_NAMES
from weighbridge.engine.util.units import plural

from . import rewrites
from .fixes import fix_structure

RESIZED_BASE_FOLDER = "base"
_FIXED_BY_WRITING = {
    Code.CONFIG_ENCODING: "Save the config as plain UTF-8.",
    Code.WRONG_FILE_NAME: f"Name the weights file {ADAPTER_NAMES[0]}.",
    Code.PICKLE_RUNS_CODE: "Keep only the tensors from the pickle, and none of its other objects.",
    Code.CONFLICTING_WEIGHT_FILES: "Keep only the weights file that was given.",
}


@dataclass(frozen=True, slots=True)
class RepairPlan:
    """A repaired adapter that is not yet written, the edits that produced it, and the findings that it still has."""

    context: AdapterContext
    edits: tuple[Edit, ...]
    findings: tuple[Finding, ...]
    resizes_base: bool


def refuse_unrepairable(adapter: Adapter) -> None:
    """Raise if the adapter is in a format that Weighbridge cannot write."""
    if adapter.format == "gguf":
        remedy = "Repair the adapter that it was converted from, and convert that again."
        raise Unsupported("Weighbridge cannot repair a GGUF adapter.", file=adapter.file, remedy=remedy)


def plan_repair(
    request: Repair, opened: OpenedAdapter, base: BaseModel | None, initial: OpenedAdapter | None
) -> Job[RepairPlan]:
    """Apply every fix that the request allows, and check the result. `initial` is the adapter before training."""
    edits, file_findings = _split_file_findings(opened, request)
    adapter = opened.adapter
    if request.zero_non_finite and opened.non_finite:
        adapter = rewrites.zero_non_finite(adapter, [bad.tensor for bad in opened.non_finite])
        count = sum(bad.nan_count + bad.inf_count for bad in opened.non_finite)
        description = f"Set {count:,} NaN or Inf in {plural(len(opened.non_finite), 'tensor')} to zero."
        edits.append(Edit("zeroed", f"{description} The trained values cannot be recovered.", lossy=True))
    if base and base.is_text_part and request.runtime not in (None, "peft"):  # A server loads the whole model.
        base = yield from base_from_checkpoint(base.source, base.checkpoint, adapter, whole=True)
    context, structure_edits = fix_structure(AdapterContext(adapter, base, must_be_mergeable=False), request.alpha)
    edits += structure_edits
    context = replace(context, adapter=_with_output_file_name(context.adapter))

    can_rewrite = _can_rewrite_factors(context)
    if can_rewrite and initial:
        context = _subtract_initial(context, initial, edits)
    if can_rewrite and request.runtime:
        context = _rewrite_for_runtime(context, request.runtime, edits)
    context = yield from measure_updates(context)
    if can_rewrite:
        context = yield from _rebalance_for_fp16(context, edits)
    if resizes_base := request.resize_base and has_all_resized_weights(context):
        description = f"Write the base model, with the adapter's resized embeddings, into {RESIZED_BASE_FOLDER}/."
        edits.append(Edit(Code.VOCAB_GROWN, description))

    file_findings += yield from check_adapter_tokenizer(context)
    if not base and any(edit.code == Code.BAD_ROOT_PREFIX for edit in edits):
        file_findings += yield from _check_new_paths(context.adapter)
    findings, _ = diagnose((yield from compare_with_base(context)), file_findings, request.runtime)
    findings = tuple(each for each in findings if not (resizes_base and each.has(Trait.RESIZED_VOCABULARY)))
    return RepairPlan(context, tuple(edits), findings, resizes_base)


def _check_new_paths(adapter: Adapter) -> Job[list[Finding]]:
    """Compare the module paths with the base model that the config records, after a repair without --base.

    What is left of a name without its wrong prefix is only probably the module's path, and PEFT would skip a wrong one.
    """
    base = None
    if folder := find_recorded_base(adapter):
        with suppress(WeighbridgeError):
            base = yield from open_base(folder, adapter, "outline")
    if not (base and base.has_exact_names):
        message = "The new tensor names were not compared with a base model's modules."
        return [Finding("note", Code.BASE_UNCHECKED, adapter.file.name, message, "Give --base too.")]
    context = AdapterContext(adapter, base)
    faults = (*against_base.nesting_mismatch(context), *against_base.modules_not_in_base(context))
    remedy = f"Give the base model with --base. The adapter's config names {folder}."
    return [replace(each, remedy=remedy) for each in errors_in(fault.finding for fault in faults)]


def _split_file_findings(opened: OpenedAdapter, request: Repair) -> tuple[list[Edit], list[Finding]]:
    """Sort the findings about the adapter's files by whether writing new files fixes them.

    Return an edit for each problem that writing fixes, and the findings that remain.
    """
    edits, remaining, file = [], [], opened.adapter.file
    if file.suffix != ".safetensors":
        edits.append(Edit("pickle", f"Convert {file.name} to safetensors, and verify the bytes that are written."))
    for finding in opened.findings:
        if finding.code is Code.CONFLICTING_WEIGHT_FILES and opened.checkpoint.path.is_dir():
            remedy = "Give the weights file that you want to keep, instead of its folder."
            remaining.append(replace(finding, severity="error", remedy=remedy))
        elif description := _FIXED_BY_WRITING.get(finding.code):
            edits.append(Edit(finding.code, description))
        elif finding.file not in (file.name, ADAPTER_CONFIG) and finding.severity == "error":
            remaining.append(finding)  # A file of weights beside the adapter is copied as it is.
        elif finding.has(Trait.NON_FINITE):
            remedy = f"{finding.remedy} As a last resort, --zero-non-finite sets these values to zero."
            remaining += [] if request.zero_non_finite else [replace(finding, remedy=remedy)]
        elif finding.file == ADAPTER_CONFIG and request.alpha is None:  # Given an alpha, the config is rebuilt.
            remedy = f"{finding.remedy} Or give --alpha, and the config is rebuilt from the tensors."
            remaining.append(replace(finding, remedy=remedy))
    return edits, remaining


def _with_output_file_name(adapter: Adapter) -> Adapter:
    """Return the adapter with its file renamed to the name that the repaired copy will have.

    This stops the checks from reporting a wrong file name that writing the copy will fix.
    """
    name = ADAPTER_NAMES[0] if adapter.format == "peft" else f"{adapter.file.stem}.safetensors"
    return replace(adapter, file=adapter.file.with_name(name))


def _can_rewrite_factors(context: AdapterContext) -> bool:
    """Return whether the adapter is intact enough for a repair to compute new values for its A and B.

    It must be a PEFT LoRA whose modules all have a valid A and B. The only error allowed in its names, shapes and
    config is a resized vocabulary.
    """
    adapter = context.adapter
    if not (adapter.is_peft_lora and len(adapter.valid_modules) == len(adapter.modules) > 0):
        return False
    findings = (fault.finding for fault in rules.structure_faults(context))
    return not has_error(each for each in findings if not each.has(Trait.RESIZED_VOCABULARY))


def _subtract_initial(context: AdapterContext, initial: OpenedAdapter, edits: list[Edit]) -> AdapterContext:
    raise_first_error(initial.findings)
    if context.adapter.settings.base_altering_init in (None, "loftq"):
        message = "--initial undoes an initialisation such as PiSSA or OLoRA, but this adapter's config names none."
        raise BadRequest(message, file=ADAPTER_CONFIG, remedy="Leave out --initial.")
    description = (
        "Subtract the update that the adapter had before training, which gives a plain LoRA of twice the rank for "
        "the original base model."
    )
    edits.append(Edit(Code.NEEDS_ALTERED_BASE, description))
    return replace(context, adapter=rewrites.subtract_initial(context.adapter, initial.adapter))


def _rewrite_for_runtime(context: AdapterContext, runtime: str, edits: list[Edit]) -> AdapterContext:
    """Rewrite the adapter as a plain LoRA, if that removes a feature which the serving runtime does not support."""
    by_outcome = runtimes.obstacles(context, runtime, used_features(context))
    features = {key: text for each in by_outcome.values() for key, text in each.items() if key in REMOVABLE_BY_REPAIR}
    if not features:
        return context
    if (skips_layers := "partial-layers" in features) and not context.base:
        message = (
            "The adapter skips some layers, which this serving runtime does not support. Adding all-zero LoRA "
            "weights for those layers needs the base model's list of layers."
        )
        raise BadRequest(message, remedy="Give --base too.")
    description = (
        f"Rewrite the adapter without {', '.join(features.values())}: fold each scale into B, set alpha = r, and pad "
        "with zeros."
    )
    edits.append(Edit("portability", description))
    return replace(context, adapter=rewrites.to_plain_lora(context, fill_missing_layers=skips_layers))


def _rebalance_for_fp16(context: AdapterContext, edits: list[Edit]) -> Job[AdapterContext]:
    adapter, count = rewrites.rebalance_for_fp16(context)
    if not count:
        return context
    edits.append(
        Edit(
            "fp16-range",
            f"In {plural(count, 'module')}, scale one of A and B up and the other down, so that both fit in float16. "
            "Their product is unchanged.",
        )
    )
    return (yield from measure_updates(replace(context, adapter=adapter)))
