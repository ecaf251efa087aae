"""Compares adapter_model.safetensors with an adapter_model.bin beside it, which loaders silently ignore."""

from dataclasses import replace

import numpy as np

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor
from weighbridge.engine.checkpoints.file_names import ADAPTER_NAMES
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint
from weighbridge.engine.checkpoints.values import raw_blocks
from weighbridge.engine.util.units import abbreviated_list, plural

from .context import REPAIR


def compare_weight_files(checkpoint: Checkpoint) -> Job[Checkpoint]:
    """Return the checkpoint with a warning added if its folder has both weights files and their tensors differ."""
    shard = checkpoint.shards[0]
    other_paths = [shard.path.with_name(name) for name in ADAPTER_NAMES if name != shard.name]
    if len(other_paths) != 1 or shard.fault or not other_paths[0].is_file():
        return checkpoint
    other, other_file = (yield from open_checkpoint(other_paths[0])), other_paths[0].name
    differing = []
    for name in checkpoint.by_name | other.by_name:
        yield None
        if not _have_same_bytes(checkpoint.by_name.get(name), other.by_name.get(name)):
            differing.append(name)
    # The note that the other file was not examined no longer holds.
    findings = [each for each in checkpoint.findings if (each.code, each.file) != (Code.OTHER_WEIGHTS, other_file)]
    if differing:
        message = (
            f"{' and '.join(ADAPTER_NAMES)} differ in {plural(len(differing), 'tensor')}: "
            f"{abbreviated_list(differing, 1)}. "
            f"PEFT loads {ADAPTER_NAMES[0]} and silently ignores the other file."
        )
        remedy = f"Delete the stale file, or run {REPAIR} on the file that you want to keep."
        findings.append(Finding("warning", Code.CONFLICTING_WEIGHT_FILES, other_file, message, remedy, differing[0]))
    return replace(checkpoint, findings=tuple(findings))


def _have_same_bytes(first: JoinedTensor | None, second: JoinedTensor | None) -> bool:
    """Compare two tensors by their bytes rather than their values, since NaN does not equal itself."""
    if not (first and second) or (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    return all(map(np.array_equal, raw_blocks(first), raw_blocks(second)))
