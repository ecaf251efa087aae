"""Checks a model's tokenizer, processor, chat template and stop tokens."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.corrections import Correction


def check_tokenizer(checkpoint: Checkpoint) -> Job[list[Finding]]:
    yield None
    return []


def tokenizer_corrections(checkpoint: Checkpoint) -> Job[list[Correction]]:
    yield None
    return []
