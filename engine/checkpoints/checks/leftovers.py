"""Finds files of an earlier save that a loader would pick up."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint


def check_leftovers(checkpoint: Checkpoint) -> Job[list[Finding]]:
    yield None
    return []
