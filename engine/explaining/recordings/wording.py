"""Words and types that the findings about a recording share."""

from typing import Any, NamedTuple

from weighbridge.engine.api.findings import Finding
from weighbridge.engine.recording.format import Shape

from .history import History

_PHASES = {"forward": "the forward pass", "backward": "the backward pass", "optimizer": "the optimizer's update"}


class Search(NamedTuple):
    """The planner's note on a run that ran out of memory, and the settings to change if it found some that fit."""

    finding: Finding
    changes: dict[str, Any] | None = None


class Diagnosis(NamedTuple):
    """A finding, with the step that it is about, and a sentence that can serve as the run's verdict."""

    finding: Finding
    step: int | None = None
    verdict: str = ""


def subject(history: History) -> str:
    """Name the process at the start of a sentence."""
    return f"Rank {history.rank}" if history.header["world_size"] > 1 else "The run"


def moment(step: int, phase: str) -> str:
    """Say when something happened, such as `at step 12, in the backward pass`."""
    if phase == "setup":
        return "during setup, before the first forward pass"
    if phase in ("evaluation", "saving"):
        activity = "in evaluation" if phase == "evaluation" else "while saving"
        return f"{activity}, after step {step:,}" if step else f"{activity}, before the first step"
    return f"at step {step:,}, in {_PHASES.get(phase, phase)}"


def shape_words(shape: Shape) -> str:
    return " × ".join(f"{size:,}" for size in shape) if shape else "unknown shape"


def sentences(*parts: str | None) -> str:
    """Join the sentences that are not empty."""
    return " ".join(filter(None, parts))
