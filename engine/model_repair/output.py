"""Previews a model's repair, or writes the repaired model and checks it before it is moved into place."""

from pathlib import Path
from tempfile import TemporaryDirectory

from weighbridge.engine.api.errors import BadRequest, Unsupported, raise_first_error
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import has_error, worst_first
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Repair
from weighbridge.engine.api.results.adapters import RepairReport
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.checks import against_config
from weighbridge.engine.checkpoints.file_names import COMPANION_FILES, MODEL_CONFIG
from weighbridge.engine.sources.locate import Source
from weighbridge.engine.writing.companions import copy_companions
from weighbridge.engine.writing.consolidation import kept_metadata
from weighbridge.engine.writing.staging import staged
from weighbridge.engine.writing.target import MODEL_WEIGHTS, Target
from weighbridge.engine.writing.verification import write_checked

from .plan import plan_model_repair

_ADAPTER_OPTIONS = ("base", "runtime", "initial", "zero_non_finite", "resize_base")


def repair_model(source: Source, stored: Checkpoint, request: Repair) -> Job[RepairReport]:
    """Fix the model's faults, and write the result only if the request has a target and no error remains."""
    _refuse_unrepairable(source, stored, request)
    target = None
    if request.target is not None:
        target = Target(local_path(request.target), "model", stored.paths, request.force)
        target.check()
    with TemporaryDirectory(prefix="weighbridge-") as draft:
        plan = yield from plan_model_repair(source, stored, request, Path(draft))
        if not target or has_error(plan.findings):
            return RepairReport(None, plan.edits, plan.findings, "model")
        with staged(target, sum(each.size_bytes for shard in plan.shards.values() for each in shard)) as folder:
            copy_companions(Path(draft), folder, (*COMPANION_FILES, MODEL_CONFIG))
            target.check_replaceable_by(folder, [MODEL_WEIGHTS])
            _, warnings = yield from write_checked(folder, plan.shards, plan.findings, kept_metadata(stored))
    return RepairReport(str(target.path), plan.edits, worst_first([*plan.findings, *warnings]), "model")


def _refuse_unrepairable(source: Source, stored: Checkpoint, request: Repair) -> None:
    options = [f"--{name.replace('_', '-')}" for name in _ADAPTER_OPTIONS if getattr(request, name)]
    if request.alpha is not None and not against_config.unwrapping_of(stored).updates:
        options.append("--alpha")
    if options:
        message = f"{source.name} is a model, and {options[0]} applies only to an adapter."
        raise BadRequest(message, file=source.path, remedy=f"Leave out {options[0]}, or give the adapter's folder.")
    stored.require_exportable()
    stored.require_readable()
    if stored.naming != "transformers":
        message = f"{source.name} is not in the Hugging Face layout, which is the only one that can be repaired."
        raise Unsupported(message, file=source.path, remedy="Convert it with `weighbridge consolidate` first.")
    if not stored.config:
        raise_first_error(each for each in stored.findings if each.file == MODEL_CONFIG)
        message = f"{source.name} has no {MODEL_CONFIG}, so there is nothing to repair its tensors against."
        raise BadRequest(message, file=source.path, remedy=f"Copy the model's {MODEL_CONFIG} next to the weights.")
    if len(stored.by_name) < len(stored.tensors):
        message = f"Several files of {source.name} hold the same tensors, so they are not the shards of one model."
        raise BadRequest(message, file=source.path, remedy="Give the path of just one of the files.")
