"""Describes a model's config, special tokens and chat template."""

from weighbridge.engine.analysis.description import describe_folder, describe_gguf
from weighbridge.engine.api.errors import ShardMissing
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import DescribeModel
from weighbridge.engine.api.results.description import ModelDescription
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint
from weighbridge.engine.sources.locate import Source, locate

from .workspace import Workspace


def describe_model(request: DescribeModel, _: Workspace) -> Job[ModelDescription]:
    source = yield from locate(request.path, "outline")
    folder = source.folder
    if _needs_headers(source):
        try:
            checkpoint = yield from open_checkpoint(source.path, source.remote)
        except ShardMissing:
            if not (folder / MODEL_CONFIG).exists():
                raise
        else:
            if checkpoint.format == "gguf":
                return (yield from describe_gguf(checkpoint, source.name))
            folder = checkpoint.companion_folder
    return (yield from describe_folder(folder, source.name))


def _needs_headers(source: Source) -> bool:
    """Return False for a transformers model on the Hub, where reading the headers takes a request for every shard."""
    names = source.remote.names if source.remote else ()
    return MODEL_CONFIG not in names or any(name.endswith(".gguf") for name in names)
