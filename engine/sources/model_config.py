"""Reads a model's config, for the jobs that work without weights."""

from typing import Any

from weighbridge.engine.api.errors import ShardMissing
from weighbridge.engine.api.events import Job
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.json_files import read_json_object
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint
from weighbridge.engine.checkpoints.limits import require_buildable

from .locate import Source


def read_model_config(source: Source) -> Job[tuple[dict[str, Any], Checkpoint | None]]:
    """Return the model's config, which is empty if it has none, and its checkpoint, which is None without weights.

    Raises `LimitExceeded` if the config has too many layers or experts.
    """
    path = source.path
    checkpoint: Checkpoint | None
    try:
        checkpoint = yield from open_checkpoint(path, source.remote)
    except ShardMissing:
        file = path if path.suffix == ".json" else path / MODEL_CONFIG
        checkpoint, config = None, read_json_object(file, []) if file.exists() else {}
    else:
        config = checkpoint.config
    require_buildable(config, MODEL_CONFIG)
    return config, checkpoint
