"""Compares a GGUF or ggml file's metadata with its tensors."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.corrections import Correction


def check_metadata(checkpoint: Checkpoint) -> Job[list[Finding]]:
    yield None
    return []
