"""Looks for damaged values in the checkpoint that a run would be resumed from."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding, errors_in
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.checks.scan import scan
from weighbridge.engine.checkpoints.checks.value_findings import value_findings
from weighbridge.engine.checkpoints.stored import Shard, StoredTensor
from weighbridge.engine.util.units import format_size

from .trainer_files import SavedStep

OPTIMIZER_SAMPLE_BYTES = 1 << 28
"""An optimizer's state is up to four times the size of the weights, so no more than this is read."""


def check_saved_values(step: SavedStep, scanned: Checkpoint, findings: Sequence[Finding] | None) -> Job[None]:
    """Add damaged values to the step's faults. If `scanned` is this step's, its `findings` stand for the weights."""
    sampled = step.optimizer
    if findings is not None and all(
        each.path.absolute().is_relative_to(step.path.absolute()) for each in scanned.shards
    ):
        step.faults += _weight_faults(findings)
        read = {shard.path.absolute() for shard in (*scanned.shards, *step.optimizer)}
        # FSDP and DeepSpeed resume from weights of their own, which may lie beside those that were scanned.
        sampled = [*sampled, *(s for each in step.weights for s in each.shards if s.path.absolute() not in read)]
    else:
        for weights in step.weights:
            result = yield from scan(weights)
            step.faults += _weight_faults([*value_findings(result.non_finite, weights.kind, 0), *result.zero_findings])
    if not step.faults:
        yield from _sample_state(step, sampled)


def _weight_faults(findings: Iterable[Finding]) -> list[str]:
    kinds = {Code.NAN_VALUES: "NaN", Code.INF_VALUES: "Inf", Code.ZERO_VALUES: "zeros in place of weights"}
    return [f"{each.file} holds {kinds[each.code]}." for each in errors_in(findings) if each.code in kinds]


def _sample_state(step: SavedStep, state: Sequence[Shard]) -> Job[None]:
    """Scan the same share of each tensor of the training state for NaN and Inf."""
    state_bytes = sum(tensor.size_bytes for shard in state for tensor in shard.tensors)
    share = min(OPTIMIZER_SAMPLE_BYTES / max(state_bytes, 1), 1)
    shards = [replace(each, tensors=tuple(_start_of(t, share) for t in each.tensors)) for each in state]
    result = yield from scan(Checkpoint(step.path, "optimizer", tuple(shards), (), ()))
    if bad := next(iter(result.non_finite), None):
        step.faults.append(f"{bad.file} holds {'NaN' if bad.nan_count else 'Inf'}, in {bad.tensor}.")
    if share < 1:
        sizes = f"{format_size(OPTIMIZER_SAMPLE_BYTES)} of {format_size(state_bytes)}"
        step.remarks.append(f"The training state was sampled for NaN and Inf: {sizes}.")


def _start_of(tensor: StoredTensor, share: float) -> StoredTensor:
    """Return a flat view of the tensor's first stored elements."""
    if share == 1 or not tensor.elements or tensor.span_bytes != tensor.size_bytes:
        return tensor
    return replace(tensor, shape=(max(int(tensor.elements * share), 1),), strides=None)
