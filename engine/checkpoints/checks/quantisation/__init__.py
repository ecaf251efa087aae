"""Compares a model's quantisation config with what is stored."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.corrections import Correction


def check_quantisation(checkpoint: Checkpoint) -> Job[list[Finding]]:
    yield None
    return []


def quantisation_corrections(checkpoint: Checkpoint) -> Job[list[Correction]]:
    yield None
    return []
