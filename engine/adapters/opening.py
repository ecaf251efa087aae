"""Opens and scans the one adapter that a repair or a merge is to work on."""

from typing import NamedTuple

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.opening import open_checkpoint
from ..checkpoints.scan import scan
from ..checkpoints.value_findings import value_findings
from ..errors import BadRequest, refuse_errors
from ..events import Job
from ..findings import Finding
from ..results import NonFinite
from ..sources import locate
from .doctor import is_one_adapter
from .recognition import recognise
from .rivals import with_rival_compared


class Opened(NamedTuple):
    checkpoint: Checkpoint
    findings: tuple[Finding, ...]
    non_finite: tuple[NonFinite, ...]


def open_adapter(text: str) -> Job[Opened]:
    source = yield from locate(text, "everything")
    checkpoint = recognise((yield from open_checkpoint(source.path)))
    checkpoint.require_readable()
    refuse_errors(each for each in checkpoint.findings if each.code == "no-tensors")
    if checkpoint.kind != "adapter":
        raise BadRequest(
            f"{source.name} is a model, not an adapter.", file=source.path, remedy="Give the adapter first."
        )
    if not is_one_adapter(checkpoint) or any(each.code == "training-run" for each in checkpoint.findings):
        remedy = "Give one of them. For a training run, `weighbridge check` names the last sound one."
        raise BadRequest(f"{source.name} holds several adapters.", file=source.path, remedy=remedy)
    checkpoint = yield from with_rival_compared(checkpoint)
    scanned = yield from scan(checkpoint)
    refuse_errors(scanned.findings)
    findings = (*checkpoint.findings, *value_findings(scanned.non_finite, "adapter", len(checkpoint.tensors)))
    return Opened(checkpoint, findings, scanned.non_finite)
