"""Detects a leak: memory that stays allocated between steps, and keeps growing."""

from array import array
from itertools import pairwise
from typing import NamedTuple

from weighbridge.engine.util.units import format_size

from .history import History
from .step_table import StepTable

REMEDY = (
    "Look for tensors that outlive their step, such as a list or a running total of losses or outputs. Keep "
    "loss.item() instead or, on a GPU, tensor.detach().cpu(). A smaller batch only puts off running out."
)
_WARM_UP_ROWS = 1
_WINDOWS = 6
_MAX_READINGS = 512
_MIN_SHARE_OF_PEAK = 0.05
_MIN_BYTES = 16 << 20
_MIN_RISING_SHARE = 0.45
_MIN_ALLOCATED_SHARE = 0.5


class Growth(NamedTuple):
    """The memory that stayed allocated after two steps, between which it rose steadily."""

    first_step: int
    first_bytes: int
    last_step: int
    last_bytes: int

    @property
    def size_bytes(self) -> int:
        return self.last_bytes - self.first_bytes

    @property
    def bytes_per_step(self) -> float:
        return self.size_bytes / max(self.last_step - self.first_step, 1)

    def sentence(self) -> str:
        return (
            f"What stays allocated between steps grew from {format_size(self.first_bytes)} at step "
            f"{self.first_step:,} to {format_size(self.last_bytes)} at step {self.last_step:,}, by about "
            f"{format_size(self.bytes_per_step)} a step."
        )


def find_growth(steps: StepTable, stop: int, min_rows: int) -> Growth | None:
    """Return the steady growth in the rows before `stop`, if it lasts up to there and for at least `min_rows`.

    A leak can begin late, so after the whole run this tries its last half, its last quarter, and so on.
    """
    count = stop - _WARM_UP_ROWS
    while count >= min_rows:
        if _rises_steadily(steps, start := stop - count, stop):
            first_bytes, last_bytes = int(steps.resting_bytes[start]), int(steps.resting_bytes[stop - 1])
            return Growth(steps.step[start], first_bytes, steps.step[stop - 1], last_bytes)
        count //= 2
    return None


def _rises_steadily(steps: StepTable, start: int, stop: int) -> bool:
    """Return whether the floor of the memory rises by much over these rows, and in all their windows but one.

    Floors ignore what a long batch leaves for one step. Warm-up and a single jump rise in too few windows, and growth
    that comes with ever larger batches is put down to them.
    """
    count = min(_WINDOWS, stop - start)
    windows = list(pairwise(start + (stop - start) * index // count for index in range(count + 1)))
    floors = [min(_readings(steps.resting_bytes, *window)) for window in windows]
    rises, total = [after - before for before, after in pairwise(floors)], floors[-1] - floors[0]
    is_flat = [rise < total / len(rises) / 4 for rise in rises]
    batches = [min(_readings(steps.batch_size, *window)) for window in windows]
    working_bytes = steps.peak_at(stop - 1) - steps.resting_bytes[stop - 1]
    follows_batches = all(before < after for before, after in pairwise(batches)) and total <= working_bytes
    return (
        total >= max(_MIN_BYTES, _MIN_SHARE_OF_PEAK * steps.peak_at(stop - 1))
        and steps.resting_bytes[stop - 1] > steps.resting_bytes[start]
        and sum(is_flat) <= (count == _WINDOWS)
        and not is_flat[-1]
        and not follows_batches
    )


def is_heap_fragmentation(history: History, growth: Growth) -> bool:
    """Return whether growth on a CPU is that of the C heap, which batches of many sizes cut into pieces.

    The resident memory then rises in occasional jumps, whereas a leak raises it at most steps. A leak can hide in
    such jumps, but malloc's own count shows it.
    """
    counts = [size for step, size in history.malloc_bytes.items() if growth.first_step <= step <= growth.last_step]
    if len(counts) >= _WINDOWS and min(counts[-3:]) - counts[0] >= _MIN_ALLOCATED_SHARE * growth.size_bytes:
        return False
    steps = history.steps
    stop = steps.rows_before(growth.last_step) + 1
    start = max(steps.rows_before(growth.first_step), stop - _MAX_READINGS)
    rises = [after - before for before, after in pairwise(steps.resting_bytes[start:stop])]
    rising_count = sum(rise > growth.bytes_per_step / 4 for rise in rises)
    is_varied = len(set(steps.batch_size[start:stop])) > _WINDOWS
    return history.is_on_cpu and is_varied and rising_count < _MIN_RISING_SHARE * len(rises)


def _readings(column: "array[float]", start: int, stop: int) -> "array[float]":
    """Return evenly spaced values from a range of rows, so that a long run costs no more than a short one."""
    return column[start : stop : (stop - start) // _MAX_READINGS + 1]
