"""Merges an adapter into its base, a block of one tensor at a time."""

from weighbridge.engine.adapters import formats
from weighbridge.engine.adapters.base.base_model import Base, open_base
from weighbridge.engine.adapters.checks import diagnosis
from weighbridge.engine.adapters.checks.case import Case
from weighbridge.engine.adapters.checks.opening import open_adapter
from weighbridge.engine.adapters.checks.rules.vocabulary import has_all_rows
from weighbridge.engine.adapters.merge.merged_model import size_bytes_of, write_small_files, write_weights
from weighbridge.engine.adapters.merge.merging import merge as merged_with
from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.errors import Unsupported, refuse_errors
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding, worst_first
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Merge
from weighbridge.engine.api.results.checkpoints import Written
from weighbridge.engine.checkpoints.checks import against_config
from weighbridge.engine.checkpoints.weight_sets import MODEL_CONFIG
from weighbridge.engine.writing.staging import staged
from weighbridge.engine.writing.target import MODEL_WEIGHTS, Target, named_base

from .workspace import Workspace


def merge(request: Merge, _: Workspace) -> Job[Written]:
    path = local_path(request.target)
    opened = yield from open_adapter(request.path)
    refuse_errors(opened.findings)
    adapter = formats.read(opened.checkpoint)
    base = yield from open_base(request.base, adapter, "everything")
    inputs = [*opened.checkpoint.paths, *base.checkpoint.paths, *named_base(adapter)]
    target = Target(path, "model", inputs, request.force)
    target.check()
    case = Case(adapter, base, request.dtype)
    _refuse_unmergeable(case, base)

    case = yield from diagnosis.weighed((yield from diagnosis.measured(case)), sampled=True)
    found = [each for each in diagnosis.diagnose(case, opened.findings)[0] if not each.has(Trait.FIXED_BY_MERGE)]
    if has_all_rows(case):
        found = [each for each in found if not each.has(Trait.RESIZED_VOCABULARY)]
    findings = refuse_errors(diagnosis.as_errors(found, Trait.BLOCKS_MERGE))
    merged = yield from merged_with(case, base)
    with staged(target, size_bytes_of(merged, request.dtype)) as folder:
        write_small_files(case, merged, folder, request.dtype)
        target.check_against(folder, [MODEL_WEIGHTS])
        parts = yield from write_weights(merged, folder, request.dtype)
    if "quantization_config" in base.checkpoint.config:
        message = "The 4-bit base was dequantised, so the result has the weights that QLoRA trained against."
        findings.append(
            Finding("note", Code.DEQUANTISED, MODEL_CONFIG, message, "Quantise it again to serve it in 4 bits.")
        )
    return Written(str(path), parts, sum(map(len, merged.arrays)), {}, worst_first(findings))


def _refuse_unmergeable(case: Case, base: Base) -> None:
    adapter, checkpoint = case.adapter, base.checkpoint
    checkpoint.require_exportable()
    refuse_errors(each for each in checkpoint.findings if not each.has(Trait.FIXED_BY_MERGE))
    is_conditional = adapter.settings.get("layer_replication") or adapter.settings.get("alora_invocation_tokens")
    if adapter.unread or adapter.format not in ("peft", "mlx") or is_conditional:
        what = adapter.settings.other_method or (
            "a LoRA that repeats layers or waits for a token" if is_conditional else f"a {adapter.format} adapter"
        )
        message = f"{adapter.file.name} is {what}. Only a plain LoRA of PEFT or MLX can be merged here."
        raise Unsupported(message, file=adapter.file, remedy="Use the program that it was made for.")
    if checkpoint.naming != "transformers":
        message = f"{base.source.name} is not a Hugging Face model."
        raise Unsupported(message, file=checkpoint.path, remedy="Run `weighbridge consolidate` on it first.")
    if against_config.is_quantised(checkpoint.config) and not base.is_four_bit:
        original = checkpoint.config.get("_name_or_path")
        message = f"{base.source.name} is quantised in a way that cannot take an update."
        remedy = f"Give the 16-bit model that it was made from{f': {original}' if original else ''}."
        raise Unsupported(message, file=checkpoint.path, remedy=remedy)
