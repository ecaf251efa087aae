"""One tensor's statistics, and a whole model's sizes by layer."""

import difflib
import math

import numpy as np

from weighbridge.engine.analysis.layers import by_layer
from weighbridge.engine.analysis.statistics import finite_only, norm_of, statistics
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Describe, Survey
from weighbridge.engine.api.results.analysis import LayerSurvey, TensorStatistics
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.values import has_numbers, number_blocks
from weighbridge.engine.runtime.progress import PartProgress
from weighbridge.engine.sources.locate import open_source
from weighbridge.engine.util.units import plural, some_of

from .workspace import Workspace


def describe(request: Describe, _: Workspace) -> Job[TensorStatistics]:
    checkpoint = (yield from open_source(request.path))[1]
    tensor = _find(checkpoint, request.tensor, request.file)
    _require_whole(checkpoint, [tensor])
    progress = PartProgress("Measuring", [(tensor.file, 2 * tensor.size_bytes)])
    yield progress.plan
    yield progress.start()
    result = yield from statistics(tensor, lambda share: progress.advance(round(share * tensor.size_bytes)))
    yield from progress.finish()
    return result


def _find(checkpoint: Checkpoint, name: str, file: str | None) -> JoinedTensor:
    if found := [tensor for tensor in checkpoint.tensors if tensor.name == name and file in (None, tensor.file)]:
        return found[0]
    checkpoint.require_readable()
    names = list(checkpoint.by_name)
    near = [each for each in names if name in each] or difflib.get_close_matches(name, names[:5000])
    remedy = f"Did you mean {some_of(near)}?" if near else "`weighbridge inspect` lists the names."
    raise BadRequest(f"There is no tensor named {name}.", file=checkpoint.path, tensor=name, remedy=remedy)


def _require_whole(checkpoint: Checkpoint, tensors: list[JoinedTensor]) -> None:
    if any(len(tensor.pieces) > 1 for tensor in tensors):
        checkpoint.require_readable()


def survey(request: Survey, _: Workspace) -> Job[LayerSurvey]:
    checkpoint = (yield from open_source(request.path))[1]
    floats = [t for t in checkpoint.tensors if t.elements and has_numbers(t.dtype) and t.dtype.can_be_non_finite]
    _require_whole(checkpoint, floats)
    by_file: dict[str, list[JoinedTensor]] = {}
    for tensor in floats:
        by_file.setdefault(tensor.file, []).append(tensor)
    progress = PartProgress("Measuring", [(file, sum(t.size_bytes for t in own)) for file, own in by_file.items()])
    yield progress.plan
    norms, largest = {}, {}
    for tensors in by_file.values():
        yield progress.start()
        for tensor in tensors:
            norm = top = 0.0
            for block in number_blocks(tensor):
                values = finite_only(block)
                norm, top = (
                    min(math.hypot(norm, norm_of(values)), 1e308),
                    max(top, float(np.abs(values).max(initial=0))),
                )
                yield progress.advance(tensor.dtype.size_bytes(block.size))
            norms[tensor.name], largest[tensor.name] = norm, top
        yield from progress.finish()

    findings = [part.fault.finding for part in checkpoint.parts if part.fault]
    if skipped := len(checkpoint.tensors) - len(floats):
        message = f"{plural(skipped, 'tensor')} of integers, packed values or no values are left out."
        findings.append(Finding("note", Code.NOT_MEASURED, None, message, "Do nothing."))
    order = sorted(norms, key=natural_key)
    return LayerSurvey(
        by_layer({name: norms[name] for name in order}),
        by_layer({name: largest[name] for name in order}),
        tuple(findings),
    )
