"""Measures the norm and the largest magnitude of every weight, by layer and module."""

import math

import numpy as np

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.analysis import LayerSurvey
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.values import is_decodable, value_blocks
from weighbridge.engine.runtime.progress import ShardProgress
from weighbridge.engine.util.units import plural

from .layers import by_layer
from .statistics import finite_values, require_all_pieces, safe_norm


def survey_layers(checkpoint: Checkpoint) -> Job[LayerSurvey]:
    """Measure every floating-point or quantised tensor, leaving out its NaN and Inf values."""
    floats = [t for t in checkpoint.tensors if t.elements and is_decodable(t.dtype) and t.dtype.can_be_non_finite]
    require_all_pieces(checkpoint, floats)
    by_file: dict[str, list[JoinedTensor]] = {}
    for tensor in floats:
        by_file.setdefault(tensor.file, []).append(tensor)
    progress = ShardProgress("Measuring", [(file, sum(t.size_bytes for t in group)) for file, group in by_file.items()])
    yield progress.plan
    norms, largest = {}, {}
    for tensors in by_file.values():
        yield progress.start()
        for tensor in tensors:
            norm = magnitude = 0.0
            for block in value_blocks(tensor):
                values = finite_values(block)
                norm = min(math.hypot(norm, safe_norm(values)), 1e308)
                magnitude = max(magnitude, float(np.abs(values).max(initial=0)))
                yield progress.advance(tensor.dtype.size_bytes(block.size))
            norms[tensor.name], largest[tensor.name] = norm, magnitude
        yield from progress.finish()

    findings = [shard.fault.finding for shard in checkpoint.shards if shard.fault]
    if skipped := len(checkpoint.tensors) - len(floats):
        message = f"Integer, packed and empty tensors are not measured, which leaves out {plural(skipped, 'tensor')}."
        findings.append(Finding("note", Code.NOT_MEASURED, None, message, "No action is needed."))
    order = sorted(norms, key=natural_key)
    return LayerSurvey(
        by_layer({name: norms[name] for name in order}),
        by_layer({name: largest[name] for name in order}),
        tuple(findings),
    )
