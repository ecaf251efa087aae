"""Reads a model's config, for the jobs that work without weights."""

from typing import Any

from weighbridge.engine.api.errors import ShardMissing
from weighbridge.engine.api.events import Job
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.json_files import read_json_object
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint

from .locate import Source


def read_model_config(source: Source) -> Job[tuple[dict[str, Any], Checkpoint | None]]:
    """Return the model's config, which is empty if it has none, and its checkpoint, which is None without weights."""
    path = source.path
    try:
        checkpoint = yield from open_checkpoint(path, source.remote)
    except ShardMissing:
        config = path if path.suffix == ".json" else path / MODEL_CONFIG
        return read_json_object(config, []) if config.exists() else {}, None
    return checkpoint.config, checkpoint
