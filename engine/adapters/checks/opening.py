"""Opens and scans the one adapter that a repair or a merge is to work on."""

from typing import NamedTuple

from weighbridge.engine.adapters.formats.recognition import recognise
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadRequest, refuse_errors
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.checkpoints import NonFinite
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.checks.scan import scan
from weighbridge.engine.checkpoints.checks.value_findings import value_findings
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint
from weighbridge.engine.sources.locate import locate

from .conflicting_files import with_rival_compared
from .diagnosis import is_one_adapter


class Opened(NamedTuple):
    checkpoint: Checkpoint
    findings: tuple[Finding, ...]
    non_finite: tuple[NonFinite, ...]


def open_adapter(text: str) -> Job[Opened]:
    source = yield from locate(text, "everything")
    checkpoint = recognise((yield from open_checkpoint(source.path)))
    checkpoint.require_readable()
    refuse_errors(each for each in checkpoint.findings if each.code is Code.NO_TENSORS)
    if checkpoint.kind != "adapter":
        raise BadRequest(
            f"{source.name} is a model, not an adapter.", file=source.path, remedy="Give the adapter first."
        )
    if not is_one_adapter(checkpoint) or any(each.code is Code.TRAINING_RUN for each in checkpoint.findings):
        remedy = "Give one of them. For a training run, `weighbridge check` names the last sound one."
        raise BadRequest(f"{source.name} holds several adapters.", file=source.path, remedy=remedy)
    checkpoint = yield from with_rival_compared(checkpoint)
    scanned = yield from scan(checkpoint)
    refuse_errors(scanned.findings)
    findings = (*checkpoint.findings, *value_findings(scanned.non_finite, "adapter", len(checkpoint.tensors)))
    return Opened(checkpoint, findings, scanned.non_finite)
