"""Adds up what is allocated at each moment of a schedule."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np

from weighbridge.engine.training.traces import Category, StageKey

from .schedule import Schedule

_CATEGORIES: tuple[Category, ...] = get_args(Category)
_COLUMNS = {category: column for column, category in enumerate(_CATEGORIES)}


class Usage(NamedTuple):
    """The memory that a run allocates, in bytes.

    `at_peak` breaks a training step's peak down by category, and `resident_bytes` is what stays allocated between
    steps. `stages` has each stage's peak, or its highest if the stage runs more than once in a step. `peak_bytes` is
    the peak of the whole run.
    """

    at_peak: dict[Category, int]
    stages: dict[StageKey, int]
    resident_bytes: int
    loading_bytes: int
    evaluation_bytes: int | None
    peak_bytes: int


def add_up(schedule: Schedule, sizes_bytes: Sequence[int]) -> Usage:
    """Return the run's memory use, by summing the schedule's allocations and frees in order.

    `sizes_bytes` has each buffer's size: either as requested, or as rounded up to the allocator's block.
    """
    timeline, step = schedule.timeline, schedule.step
    events = np.array(timeline.events)
    changes = np.sign(events) * np.array(sizes_bytes, np.int64)[np.abs(events)]
    before = np.concatenate([[0], changes.cumsum()])  # What is allocated before each event, and after the last.
    starts = [(start, stage) for start, stage in timeline.stages if step.start <= start < step.stop]
    stages: dict[StageKey, int] = {}
    for (start, stage), end in zip(starts, [*(start for start, _ in starts[1:]), step.stop], strict=True):
        stages[stage] = max(stages.get(stage, 0), int(before[start : end + 1].max()))
    peak = step.start + int(before[step].argmax())
    columns = np.array([_COLUMNS[each] for each in timeline.categories])[np.abs(events[:peak])]
    requested = (np.sign(events) * np.array(timeline.sizes_bytes, np.int64)[np.abs(events)])[:peak]
    at_peak = {category: int(requested[columns == column].sum()) for column, category in enumerate(_CATEGORIES)}
    at_peak["activations"] += int(before[peak]) - sum(at_peak.values())  # The allocator's rounding.
    evaluation_bytes = int(before[schedule.evaluation].max()) if schedule.evaluation else None
    loading_bytes = int(before[: timeline.stages[0][0] + 1].max())
    return Usage(at_peak, stages, int(before[step.start]), loading_bytes, evaluation_bytes, int(before.max()))
