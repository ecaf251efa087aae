"""The state that the worker keeps between jobs."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Workspace:
    """The state that every job is given, and that outlives the job."""

    weights: dict[str, Any] = field(default_factory=dict)
    """Loaded torch tensors, by name."""
    recording: object = None
    """What has been read of the recording that was last explained, so that following it reads only what is new."""
