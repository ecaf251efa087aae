"""Compares two checkpoints."""

from weighbridge.engine.analysis.diff import diff_checkpoints
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import Diff
from weighbridge.engine.api.results.analysis import Difference
from weighbridge.engine.sources.locate import open_source

from .workspace import Workspace


def diff(request: Diff, _: Workspace) -> Job[Difference]:
    a_source, a_checkpoint = yield from open_source(request.a)
    b_source, b_checkpoint = yield from open_source(request.b)
    return (yield from diff_checkpoints(a_source.name, a_checkpoint, b_source.name, b_checkpoint))
