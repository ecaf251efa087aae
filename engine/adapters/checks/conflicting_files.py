"""A .bin beside the safetensors, which loaders pass over without a word."""

from dataclasses import replace

import numpy as np

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint
from weighbridge.engine.checkpoints.values import raw_blocks
from weighbridge.engine.checkpoints.weight_sets import ADAPTER_NAMES
from weighbridge.engine.util.units import plural, some_of

from .case import REPAIR


def with_rival_compared(checkpoint: Checkpoint) -> Job[Checkpoint]:
    own = checkpoint.parts[0]
    others = [own.path.with_name(name) for name in ADAPTER_NAMES if name != own.name]
    if len(others) != 1 or own.fault or not others[0].is_file():
        return checkpoint
    rival, differing = (yield from open_checkpoint(others[0])), []
    for name in checkpoint.by_name | rival.by_name:
        yield None
        if not _are_same(checkpoint.by_name.get(name), rival.by_name.get(name)):
            differing.append(name)
    findings = [each for each in checkpoint.findings if (each.code, each.file) != (Code.OTHER_WEIGHTS, others[0].name)]
    if differing:
        message = (
            f"{' and '.join(ADAPTER_NAMES)} differ in {plural(len(differing), 'tensor')}: {some_of(differing, 1)}. "
            f"PEFT silently takes {ADAPTER_NAMES[0]}."
        )
        remedy = f"Delete the one that is stale. Or {REPAIR.lower()}, given the file to keep."
        findings.append(
            Finding("warning", Code.CONFLICTING_WEIGHT_FILES, others[0].name, message, remedy, differing[0])
        )
    return replace(checkpoint, findings=tuple(findings))


def _are_same(a: JoinedTensor | None, b: JoinedTensor | None) -> bool:
    """As bytes, since NaN does not equal itself."""
    if not (a and b) or (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    return all(map(np.array_equal, raw_blocks(a), raw_blocks(b)))
