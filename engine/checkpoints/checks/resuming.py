"""Finds which of a run's checkpoints can be resumed."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint


def check_resuming(checkpoint: Checkpoint) -> Job[list[Finding]]:
    yield None
    return []
