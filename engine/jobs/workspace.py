"""The only state that outlives a job."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Workspace:
    weights: dict[str, Any] = field(default_factory=dict)
    """Loaded torch tensors, by name."""
