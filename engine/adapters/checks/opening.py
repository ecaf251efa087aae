"""Opens and scans a single adapter, for the jobs that repair, merge or score it."""

from typing import NamedTuple

from weighbridge.engine.adapters import formats
from weighbridge.engine.adapters.adapter import Adapter
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadRequest, raise_first_error
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.checkpoints import NonFinite
from weighbridge.engine.checkpoints.adapter_detection import with_detected_kind
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.checks.scan import scan
from weighbridge.engine.checkpoints.checks.value_findings import value_findings
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint
from weighbridge.engine.sources.locate import locate

from .conflicting_files import compare_weight_files
from .extra_files import with_extra_files


class OpenedAdapter(NamedTuple):
    """An adapter whose files have been read and scanned, with the findings about those files and their values."""

    adapter: Adapter
    checkpoint: Checkpoint
    findings: tuple[Finding, ...]
    non_finite: tuple[NonFinite, ...]


def is_single_adapter(checkpoint: Checkpoint) -> bool:
    """Return whether the files are intact and hold exactly one adapter. Repeated tensor names mean several."""
    is_intact = not any(shard.fault for shard in checkpoint.shards)
    return is_intact and len(checkpoint.by_name) == len(checkpoint.tensors) > 0


def open_adapter(address: str) -> Job[OpenedAdapter]:
    """Open the adapter at a path or Hub address, and scan its values. Raise unless it is one readable adapter."""
    source = yield from locate(address, "everything")
    checkpoint = with_detected_kind((yield from open_checkpoint(source.path)))
    checkpoint.require_readable()
    raise_first_error(each for each in checkpoint.findings if each.code is Code.NO_TENSORS)
    if checkpoint.kind != "adapter":
        remedy = "Give the adapter's folder or weights file here. Its base model is a separate argument."
        raise BadRequest(f"{source.name} is a model, not an adapter.", file=source.path, remedy=remedy)
    if not is_single_adapter(checkpoint) or any(each.code is Code.TRAINING_RUN for each in checkpoint.findings):
        remedy = "Give one of them. For a training run, `weighbridge check` names the last healthy checkpoint."
        raise BadRequest(f"{source.name} holds several adapters.", file=source.path, remedy=remedy)
    checkpoint = yield from compare_weight_files(checkpoint)
    scanned = yield from scan(checkpoint)
    raise_first_error([*scanned.findings, *scanned.zero_findings])
    findings = [*checkpoint.findings, *value_findings(scanned.non_finite, "adapter", len(checkpoint.tensors))]
    adapter, findings = yield from with_extra_files(formats.read(checkpoint), findings)
    return OpenedAdapter(adapter, checkpoint, tuple(findings), scanned.non_finite)
