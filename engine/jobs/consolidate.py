"""Consolidates a checkpoint into a safetensors folder that transformers loads."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Consolidate
from weighbridge.engine.api.results.checkpoints import WrittenCheckpoint
from weighbridge.engine.checkpoints.adapter_detection import with_detected_kind
from weighbridge.engine.sources.locate import open_source
from weighbridge.engine.writing.consolidation import write_consolidated

from .workspace import Workspace


def consolidate(request: Consolidate, _: Workspace) -> Job[WrittenCheckpoint]:
    path = local_path(request.target)
    checkpoint = (yield from open_source(request.path, "everything"))[1]
    return (yield from write_consolidated(with_detected_kind(checkpoint), path, request))
