"""Works out a model's repair. Its small files are corrected in a draft folder, and its weights stay where they are."""

from dataclasses import dataclass, replace
from pathlib import Path

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding, has_error, worst_first
from weighbridge.engine.api.requests import Consolidate, Repair
from weighbridge.engine.api.results.adapters import Edit
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.checks import against_config
from weighbridge.engine.checkpoints.checks.copies import compare_copies
from weighbridge.engine.checkpoints.checks.leftovers import leftover_files
from weighbridge.engine.checkpoints.checks.quantisation import check_quantisation, quantisation_corrections
from weighbridge.engine.checkpoints.checks.scan import scan
from weighbridge.engine.checkpoints.checks.tokenizer import check_tokenizer, tokenizer_corrections
from weighbridge.engine.checkpoints.checks.value_findings import value_findings
from weighbridge.engine.checkpoints.convert.conversion import output_config
from weighbridge.engine.checkpoints.corrections import Correction, Outcome, Renaming, findings_in
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG, ADAPTER_NAMES, MODEL_CONFIG
from weighbridge.engine.checkpoints.json_files import read_json_object
from weighbridge.engine.checkpoints.wrappers import with_names
from weighbridge.engine.sources.locate import Source
from weighbridge.engine.util.units import abbreviated_list
from weighbridge.engine.writing.companions import copy_companions
from weighbridge.engine.writing.consolidation import tensors_to_write
from weighbridge.engine.writing.shards import OutputTensor, split_into_shards, write_json

from .unmerged import merge_adapter_inside

_MAX_ROUNDS = 6  # A fix may uncover another fault: a config that cannot be built hides wrong names, for one.
_FIXED_BY_WRITING = {
    Code.CONFIG_ENCODING: "Save {file} as plain UTF-8.",
    Code.WRONG_FILE_NAME: "Give the weights the file name that transformers looks for.",
    Code.INDEX_MISSING: "Write an index for the shards.",
    Code.STALE_INDEX: "Write an index that matches the shards.",
    Code.PICKLE_RUNS_CODE: "Keep only the tensors from {file}, and none of its other objects.",
    Code.STRAY_WEIGHTS: "Keep only the weights that were given.",
}
_ABOUT_THE_SOURCE_ONLY = (Code.OTHER_WEIGHTS, Code.TRAINING_CHECKPOINT, Code.DUPLICATE_TENSOR, Code.TRAINING_RUN)


@dataclass(frozen=True)
class ModelRepair:
    """A repaired model that is not yet written, the edits that produced it, and the findings that it still has."""

    shards: dict[str, list[OutputTensor]]
    edits: tuple[Edit, ...]
    findings: tuple[Finding, ...]


def plan_model_repair(source: Source, stored: Checkpoint, request: Repair, draft: Path) -> Job[ModelRepair]:
    """Fix every fault that has a fix, and check the result. The empty folder `draft` receives the corrected files."""
    edits, findings = yield from _check_files(stored)
    copy_companions(stored.companion_folder, draft)
    model = replace(stored, config=output_config(stored.config, None), companions_at=draft, indexed_names=frozenset())
    write_json(draft / MODEL_CONFIG, model.config)
    unmerged: Renaming | None = None
    for _ in range(_MAX_ROUNDS):
        outcomes = yield from _next_fixes(model)
        if not (fixes := [each for each in outcomes if not isinstance(each, Finding)]):
            break
        for fix in fixes:
            edits.append(Edit(fix.code, fix.description))
            if isinstance(fix, Correction):
                model = _corrected(model, fix)
            else:
                model = with_names(model, fix.renames, fix.updates | fix.spares)
                unmerged = fix if fix.updates else unmerged
    findings += findings_in(outcomes)
    findings += yield from check_quantisation(model)
    findings += yield from check_tokenizer(model)

    shards = split_into_shards(tensors_to_write(model, None)[0], Consolidate.shard_bytes)
    if unmerged and not has_error(findings):
        merged = yield from merge_adapter_inside(source, stored, model, unmerged.updates, request)
        shards, edits, findings = merged.shards, edits + merged.edits, findings + merged.findings
        write_json(draft / MODEL_CONFIG, merged.config)
    return ModelRepair(shards, tuple(edits), worst_first(findings))


def _check_files(stored: Checkpoint) -> Job[tuple[list[Edit], list[Finding]]]:
    """Scan the files. Return an edit for each fault that writing new ones fixes, and the findings that remain."""
    scanned = yield from scan(stored)
    found = [*stored.findings, *scanned.findings, *scanned.zero_findings]
    found += value_findings(scanned.non_finite, "model", len(stored.tensors))
    found += yield from compare_copies(stored)
    has_lost_tensors = not stored.indexed_names <= stored.by_name.keys()
    edits, remaining = _leaving_out((yield from leftover_files(stored))), []
    if any(shard.path.suffix != ".safetensors" for shard in stored.shards):
        edits.append(Edit("pickle", "Convert the weights to safetensors, and verify the bytes that are written."))
    for finding in found:
        if finding.code is Code.STRAY_WEIGHTS and stored.path.is_dir():
            remedy = "Give the file or the index that you want to keep, instead of its folder."
            remaining.append(replace(finding, remedy=remedy))
        elif finding.code in _FIXED_BY_WRITING and not (finding.code is Code.STALE_INDEX and has_lost_tensors):
            edits.append(Edit(finding.code, _FIXED_BY_WRITING[finding.code].format(file=finding.file)))
        elif finding.severity != "note" or finding.code not in _ABOUT_THE_SOURCE_ONLY:
            remaining.append(finding)
    return edits, remaining


def _leaving_out(leftovers: list[str]) -> list[Edit]:
    if not leftovers:
        return []
    description = f"Leave out {abbreviated_list(leftovers)}, which a loader could pick up."
    if set(leftovers).isdisjoint(ADAPTER_NAMES):
        return [Edit(Code.ADAPTER_BESIDE_MODEL if leftovers == [ADAPTER_CONFIG] else Code.STALE_SHARDS, description)]
    caution = "The copy has the adapter's training only if the model is merged already."
    return [Edit(Code.ADAPTER_BESIDE_MODEL, f"{description} {caution}", lossy=True)]


def _next_fixes(model: Checkpoint) -> Job[list[Outcome]]:
    """Return the corrections that need no trial load. Once there are none, return the outcomes of a trial load."""
    plain = against_config.unwrapping_of(model).applied_to(model)
    for find_corrections in (quantisation_corrections, tokenizer_corrections):
        if corrections := (yield from find_corrections(plain)):
            return list(corrections)
    if not against_config.applies(model):
        return []
    with against_config.comparing(model) as comparison:
        return (yield from comparison())


def _corrected(model: Checkpoint, correction: Correction) -> Checkpoint:
    """Apply a correction to its file in the draft folder, and return the model with its config as it is then."""
    path = model.companion_folder / correction.file
    if contents := correction.applied_to(read_json_object(path, []) if path.exists() else {}):
        write_json(path, contents)
    else:
        path.unlink(missing_ok=True)
    return replace(model, config=contents) if correction.file == MODEL_CONFIG else model
