"""Lists a checkpoint, from its headers alone."""

from dataclasses import replace

from weighbridge.engine.adapters.formats import summary
from weighbridge.engine.analysis.listing import list_checkpoint
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import Inspect
from weighbridge.engine.api.results.checkpoints import Inspection
from weighbridge.engine.checkpoints.adapter_detection import with_detected_kind
from weighbridge.engine.sources.locate import open_source

from .workspace import Workspace


def inspect(request: Inspect, _: Workspace) -> Job[Inspection]:
    source, opened = yield from open_source(request.path, "headers")
    checkpoint = with_detected_kind(opened)
    if checkpoint.kind == "adapter":
        inspection = yield from list_checkpoint(
            checkpoint, source.name, summary.adapted_layers_and_modules(checkpoint.by_name)
        )
        inspection = replace(inspection, adapter=summary.summarise_settings(checkpoint))
    else:
        inspection = yield from list_checkpoint(checkpoint, source.name, {})
    return replace(inspection, path=request.path, on_hub=True) if source.remote else inspection
