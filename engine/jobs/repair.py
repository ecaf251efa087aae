"""Repairs an adapter into a new folder, or only says what that would change."""

from dataclasses import replace
from pathlib import Path

from weighbridge.engine.adapters import formats
from weighbridge.engine.adapters.adapter import Adapter
from weighbridge.engine.adapters.base.base_model import open_base
from weighbridge.engine.adapters.checks import diagnosis, rules, runtimes
from weighbridge.engine.adapters.checks.case import Case
from weighbridge.engine.adapters.checks.features import REWRITABLE
from weighbridge.engine.adapters.checks.opening import Opened, open_adapter
from weighbridge.engine.adapters.checks.rules.vocabulary import has_all_rows, resized
from weighbridge.engine.adapters.merge.merged_model import size_bytes_of, write_small_files, write_weights
from weighbridge.engine.adapters.merge.merging import merge
from weighbridge.engine.adapters.repair import repairs, rewrites
from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.errors import BadRequest, Unsupported, VerifyFailed, refuse_errors
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding, errors_in, has_error
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Repair
from weighbridge.engine.api.results.adapters import Edit, Repaired
from weighbridge.engine.checkpoints.weight_sets import ADAPTER_CONFIG, ADAPTER_NAMES, COMPANIONS
from weighbridge.engine.util.units import plural
from weighbridge.engine.writing.companions import copy_companions
from weighbridge.engine.writing.shards import write_json, write_shards
from weighbridge.engine.writing.staging import staged
from weighbridge.engine.writing.target import MODEL_WEIGHTS, Target, named_base

from .workspace import Workspace

_BY_WRITING = {
    Code.CONFIG_ENCODING: "Save the config as plain UTF-8.",
    Code.WRONG_FILE_NAME: f"Name the weights {ADAPTER_NAMES[0]}.",
    Code.PICKLE_RUNS_CODE: "Leave out the pickle's other objects.",
    Code.CONFLICTING_WEIGHT_FILES: "Keep only the file that was given.",
}
_BASE_FOLDER = "base"


def repair(request: Repair, _: Workspace) -> Job[Repaired]:
    opened = yield from open_adapter(request.path)
    adapter, inputs = formats.read(opened.checkpoint), list(opened.checkpoint.paths)
    if adapter.format == "gguf":
        raise Unsupported(
            "A GGUF adapter cannot be rewritten.", file=adapter.file, remedy="Repair its source, and convert that."
        )
    base = (
        (yield from open_base(request.base, adapter, "everything" if request.resize_base else "outline"))
        if request.base
        else None
    )
    initial = (yield from open_adapter(request.initial)) if request.initial else None
    inputs += [*(base.checkpoint.paths if base else ()), *(initial.checkpoint.paths if initial else ())]
    target = None
    if request.target is not None:
        target = Target(local_path(request.target), "adapter", [*inputs, *named_base(adapter)], request.force)
        target.check()

    edits, unmended = _by_writing(opened, adapter, request)
    if request.zero_non_finite and opened.non_finite:
        adapter = rewrites.zeroed(adapter, [bad.tensor for bad in opened.non_finite])
        count = sum(bad.nan_count + bad.inf_count for bad in opened.non_finite)
        where = plural(len(opened.non_finite), "tensor")
        edits.append(
            Edit("zeroed", f"Set {count:,} NaN or Inf in {where} to zero. What they held is lost.", lossy=True)
        )
    case, structural = repairs.mend_structure(Case(adapter, base), request.alpha)
    case, rewritten = yield from _rewrite(case, request, initial)
    edits += [*structural, *rewritten]
    resizes = bool(request.resize_base and resized(case) and has_all_rows(case))
    if resizes:
        edits.append(Edit(Code.VOCAB_GROWN, f"Write the base, with the adapter's embeddings, into {_BASE_FOLDER}/."))

    def judge(judged: Case, earlier: list[Finding]) -> tuple[Finding, ...]:
        found = diagnosis.diagnose(judged, earlier, request.runtime)[0]
        return tuple(each for each in found if not (resizes and each.has(Trait.RESIZED_VOCABULARY)))

    findings = judge((yield from diagnosis.weighed(case)), unmended)
    if not target or has_error(findings):
        return Repaired(None, tuple(edits), findings)
    yield from _write(case, target, resizes=resizes)
    return Repaired(str(target.path), tuple(edits), tuple(_moved(findings, case.adapter.file.parent, target.path)))


def _moved(findings: tuple[Finding, ...], old: Path, new: Path) -> list[Finding]:
    """A server's command should name the output."""
    return [
        replace(f, remedy=f.remedy.replace(str(old), str(new))) if f.has(Trait.REMEDY_IS_A_COMMAND) else f
        for f in findings
    ]


def _by_writing(opened: Opened, adapter: Adapter, request: Repair) -> tuple[list[Edit], list[Finding]]:
    """What writing the files anew mends, and the findings about them that remain."""
    edits, unmended = [], []
    if adapter.file.suffix != ".safetensors":
        edits.append(Edit("pickle", f"Convert {adapter.file.name} to safetensors, and compare the bytes."))
    for finding in opened.findings:
        if finding.code is Code.CONFLICTING_WEIGHT_FILES and opened.checkpoint.path.is_dir():
            unmended.append(replace(finding, severity="error", remedy="Give the file to keep, not its folder."))
        elif finding.code in _BY_WRITING:
            edits.append(Edit(finding.code, _BY_WRITING[finding.code]))
        elif finding.has(Trait.NON_FINITE):
            remedy = f"{finding.remedy} As a last resort, --zero-non-finite sets them to zero."
            unmended += [] if request.zero_non_finite else [replace(finding, remedy=remedy)]
        elif finding.file == ADAPTER_CONFIG and request.alpha is None:  # With an alpha, it is written anew.
            unmended.append(replace(finding, remedy=f"{finding.remedy} Or give --alpha, to have it rebuilt."))
    return edits, unmended


def _rewrite(case: Case, request: Repair, initial: Opened | None) -> Job[tuple[Case, list[Edit]]]:
    edits, adapter = [], case.adapter
    own = (fault.finding for fault in rules.of_structure(case) if not fault.finding.has(Trait.RESIZED_VOCABULARY))
    can_rewrite = adapter.is_peft_lora and len(adapter.pairs) == len(adapter.modules) > 0 and not has_error(own)
    if adapter.format == "peft" or adapter.file.suffix != ".safetensors":
        name = ADAPTER_NAMES[0] if adapter.format == "peft" else f"{adapter.file.stem}.safetensors"
        case = replace(case, adapter=replace(adapter, file=adapter.file.with_name(name)))
    if initial and can_rewrite:
        refuse_errors(initial.findings)
        if adapter.settings.altered_base in (None, "loftq"):
            message = "The config names no initialisation, such as PiSSA or OLoRA, that the initial factors would undo."
            raise BadRequest(message, file=ADAPTER_CONFIG, remedy="Leave out --initial.")
        case = replace(case, adapter=rewrites.without_initial(case.adapter, formats.read(initial.checkpoint)))
        edits.append(Edit(Code.NEEDS_ALTERED_BASE, "Subtract the initial factors, for a plain LoRA of twice the rank."))
    in_the_way = runtimes.obstacles(case, request.runtime).values() if request.runtime and can_rewrite else ()
    if features := {key: words for own in in_the_way for key, words in own.items() if key in REWRITABLE}:
        if "partial-layers" in features and not case.base:
            raise BadRequest("Only the base can say which layers are missing.", remedy="Give --base too.")
        case = replace(case, adapter=rewrites.portable(case, every_layer="partial-layers" in features))
        words = f"Do without {', '.join(features.values())}: fold each scale into B, set alpha = r, and pad with zeros."
        edits.append(Edit("portability", words))
    case = yield from diagnosis.measured(case)
    if can_rewrite and (balanced := rewrites.rebalanced(case))[1]:
        case = yield from diagnosis.measured(replace(case, adapter=balanced[0]))
        edits.append(Edit("fp16-range", f"Rebalance A against B in {plural(balanced[1], 'module')}, for float16."))
    return case, edits


def _write(case: Case, target: Target, *, resizes: bool) -> Job[None]:
    adapter, config = case.adapter, case.adapter.config
    tensors = [array.outgoing() for array in adapter.tensors.values()]
    resized_base = (yield from merge(case, case.base, only_vocabulary=True)) if case.base and resizes else None
    size_bytes = sum(each.size_bytes for each in tensors) + (size_bytes_of(resized_base, None) if resized_base else 0)
    with staged(target, size_bytes) as folder:
        copy_companions(adapter.file.parent, folder, (*COMPANIONS, "README.md") if config else ())
        if resized_base:
            (folder / _BASE_FOLDER).mkdir()
            write_small_files(case, resized_base, folder / _BASE_FOLDER, None)
            config = config | {"base_model_name_or_path": str(target.path / _BASE_FOLDER)}
        if config:
            write_json(folder / ADAPTER_CONFIG, config)
        target.check_against(folder, [adapter.file.name, f"{_BASE_FOLDER}/{MODEL_WEIGHTS}"])
        yield from write_shards(folder, {adapter.file.name: tensors}, metadata=adapter.metadata)
        if resized_base:
            yield from write_weights(resized_base, folder / _BASE_FOLDER, None)
        yield from _check_again(folder, replace(case, base=None) if resized_base else case)


def _check_again(folder: Path, case: Case) -> Job[None]:
    written = yield from open_adapter(str(folder))
    again = yield from diagnosis.measured(Case(formats.read(written.checkpoint), case.base))
    if errors := errors_in(diagnosis.diagnose(again, written.findings)[0]):
        raise VerifyFailed(f"The repaired adapter failed its check: {errors[0].message}", tensor=errors[0].tensor)
