"""Writes a repaired adapter, and checks the written files again before they are moved into place."""

from dataclasses import replace
from pathlib import Path

from weighbridge.engine.adapters.base.opening import open_base
from weighbridge.engine.adapters.checks.context import AdapterContext
from weighbridge.engine.adapters.checks.diagnosis import diagnose
from weighbridge.engine.adapters.checks.measuring import measure_updates
from weighbridge.engine.adapters.checks.opening import open_adapter
from weighbridge.engine.adapters.checks.tokenizer import check_adapter_tokenizer
from weighbridge.engine.adapters.merge.merged_model import build_merged_model
from weighbridge.engine.adapters.merge.output import write_config_and_tokenizer, write_weights
from weighbridge.engine.api.codes import Trait
from weighbridge.engine.api.errors import VerifyFailed
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import errors_in
from weighbridge.engine.api.results.adapters import RepairReport
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG, COMPANION_FILES
from weighbridge.engine.writing.companions import copy_companions
from weighbridge.engine.writing.shards import write_json, write_shards
from weighbridge.engine.writing.staging import staged
from weighbridge.engine.writing.target import MODEL_WEIGHTS, Target

from .plan import RESIZED_BASE_FOLDER, RepairPlan

_COPY_BYTES = 16 * 2**20


def write_repaired(plan: RepairPlan, target: Target) -> Job[RepairReport]:
    """Write the repaired adapter to `target`, with the resized base model in a subfolder if the plan has one."""
    context, adapter, config = plan.context, plan.context.adapter, plan.context.adapter.config
    tensors = [array.for_writing() for array in adapter.tensors.values()]
    resized_base = (yield from build_merged_model(context, only_vocabulary=True)) if plan.resizes_base else None
    size_bytes = sum(each.size_bytes for each in tensors) + (resized_base.size_bytes(None) if resized_base else 0)
    extra_paths = [file.path for file in adapter.extra_files]
    with staged(target, size_bytes + sum(path.stat().st_size for path in extra_paths)) as folder:
        copy_companions(adapter.file.parent, folder, (*COMPANION_FILES, "README.md") if config else ())
        if resized_base:
            (folder / RESIZED_BASE_FOLDER).mkdir()
            write_config_and_tokenizer(context, resized_base, folder / RESIZED_BASE_FOLDER)
            config = config | {"base_model_name_or_path": str(target.path / RESIZED_BASE_FOLDER)}
        if config:
            write_json(folder / ADAPTER_CONFIG, config)
        unwritten = [adapter.file.name, f"{RESIZED_BASE_FOLDER}/{MODEL_WEIGHTS}", *(path.name for path in extra_paths)]
        target.check_replaceable_by(folder, unwritten)
        for path in extra_paths:
            yield from _copy(path, folder / path.name)
        yield from write_shards(folder, {adapter.file.name: tensors}, metadata=adapter.metadata)
        if resized_base:
            yield from write_weights(resized_base, folder / RESIZED_BASE_FOLDER, None)
        yield from _verify(plan, folder)

    # A remedy that is a server's command should name the repaired adapter, and not the original.
    old_path, new_path = str(adapter.file.parent), str(target.path)
    findings = tuple(
        replace(each, remedy=each.remedy.replace(old_path, new_path)) if each.has(Trait.REMEDY_IS_A_COMMAND) else each
        for each in plan.findings
    )
    return RepairReport(new_path, plan.edits, findings)


def _copy(source: Path, target: Path) -> Job[None]:
    with source.open("rb") as reader, target.open("wb") as writer:
        while block := reader.read(_COPY_BYTES):
            writer.write(block)
            yield Status(f"Copying {source.name}")


def _verify(plan: RepairPlan, folder: Path) -> Job[None]:
    """Check the written adapter as `check` would, against the base model that it will be loaded on."""
    written, base = (yield from open_adapter(str(folder))), plan.context.base
    if plan.resizes_base:
        base = yield from open_base(str(folder / RESIZED_BASE_FOLDER), written.adapter, "outline")
    context = yield from measure_updates(AdapterContext(written.adapter, base))
    file_findings = [*written.findings, *(yield from check_adapter_tokenizer(context))]
    if errors := errors_in(diagnose(context, file_findings)[0]):
        message = f"The repaired adapter failed its check after writing: {errors[0].message}"
        raise VerifyFailed(message, tensor=errors[0].tensor)
