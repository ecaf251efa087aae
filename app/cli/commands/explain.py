"""The `explain` command."""

from weighbridge.engine.api.requests import Explain


def explain(request: Explain) -> None:
    """Say why a run died, from its recording, a CUDA memory snapshot, or a log."""
    raise NotImplementedError
