"""The job that repairs an adapter or a model into a new folder, or previews the changes if no folder is given."""

from weighbridge.engine.adapters.base.opening import open_base
from weighbridge.engine.adapters.base.recorded_base import recorded_base_paths
from weighbridge.engine.adapters.checks.opening import open_adapter
from weighbridge.engine.adapters.repair.output import write_repaired
from weighbridge.engine.adapters.repair.plan import plan_repair, refuse_unrepairable
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import has_error
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Repair
from weighbridge.engine.api.results.adapters import RepairReport
from weighbridge.engine.checkpoints.adapter_detection import with_detected_kind
from weighbridge.engine.model_repair.output import repair_model
from weighbridge.engine.sources.locate import open_source
from weighbridge.engine.writing.target import Target

from .workspace import Workspace


def repair(request: Repair, _: Workspace) -> Job[RepairReport]:
    """Fix the checkpoint's faults, and write the result only if a target is given and no error remains."""
    source, checkpoint = yield from open_source(request.path, "everything")
    if with_detected_kind(checkpoint).kind == "adapter":
        return (yield from _repair_adapter(request))
    return (yield from repair_model(source, checkpoint, request))


def _repair_adapter(request: Repair) -> Job[RepairReport]:
    opened = yield from open_adapter(request.path)
    refuse_unrepairable(opened.adapter)
    base = target = None
    if request.base:
        base = yield from open_base(request.base, opened.adapter, "everything" if request.resize_base else "outline")
    initial = (yield from open_adapter(request.initial)) if request.initial else None
    if request.target is not None:
        inputs = [path for each in (opened, base, initial) if each for path in each.checkpoint.paths]
        inputs += recorded_base_paths(opened.adapter)
        target = Target(local_path(request.target), "adapter", inputs, request.force)
        target.check()

    plan = yield from plan_repair(request, opened, base, initial)
    if not target or has_error(plan.findings):
        return RepairReport(None, plan.edits, plan.findings)
    return (yield from write_repaired(plan, target))
