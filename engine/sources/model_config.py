"""A model's config, where there may be no weights to go with it."""

from typing import Any

from weighbridge.engine.api.errors import PartMissing
from weighbridge.engine.api.events import Job
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.json_files import read_object
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint
from weighbridge.engine.checkpoints.weight_sets import MODEL_CONFIG

from .locate import Source


def config_of(source: Source) -> Job[tuple[dict[str, Any], Checkpoint | None]]:
    """With the checkpoint, if there is one."""
    path = source.path
    try:
        checkpoint = yield from open_checkpoint(path, source.remote)
    except PartMissing:
        config = path if path.suffix == ".json" else path / MODEL_CONFIG
        return read_object(config, []) if config.exists() else {}, None
    return checkpoint.config, checkpoint
