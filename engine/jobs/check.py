"""Checks a checkpoint: its structure, every value, and its names and shapes against its config."""

from weighbridge.engine.adapters.checks.report import add_adapter_diagnosis
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import Check
from weighbridge.engine.api.results.checkpoints import CheckReport
from weighbridge.engine.checkpoints.adapter_detection import with_detected_kind
from weighbridge.engine.checkpoints.checks.all_checks import check_checkpoint
from weighbridge.engine.checkpoints.checks.remedies import with_remedies
from weighbridge.engine.sources.damaged_files import with_download_remedies
from weighbridge.engine.sources.locate import open_source

from .workspace import Workspace


def check(request: Check, _: Workspace) -> Job[CheckReport]:
    source, opened = yield from open_source(request.path, "everything" if request.base else "weights")
    checkpoint = with_detected_kind(opened)
    report = yield from check_checkpoint(
        checkpoint, source.name, compare_config=request.against_config, checksums=request.checksums
    )
    if checkpoint.kind == "adapter":
        report = yield from add_adapter_diagnosis(report, checkpoint, request)
    else:
        report = with_remedies(report, checkpoint)
    return with_download_remedies(report, checkpoint)
