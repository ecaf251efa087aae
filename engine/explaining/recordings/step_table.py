"""The steps of one rank, in arrays that take about 100 bytes for each step."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Iterable
from typing import Any

from weighbridge.engine.api.results.monitoring import Column, StepColumns
from weighbridge.engine.recording.format import Shape

_UNKNOWN = math.nan


def batch_size(shape: Shape) -> int:
    """Return the number of elements in a batch, which for a language model is its tokens. It is 0 if unknown."""
    return math.prod(shape) if shape else 0


class StepTable:
    """A column for each quantity, and a row for each step. A value that is unknown is NaN."""

    def __init__(self) -> None:
        self.step = array("q")
        self.loss, self.gradient_norm, self.seconds, self.tokens = (array("d") for _ in range(4))
        self.resting_bytes, self.batch_size = array("d"), array("d")
        self.peaks: dict[str, array[float]] = {}
        self.shapes: dict[int, list[int]] = {}
        """The shape of the first batch of each size."""
        self.peak_bytes = self.reserved_bytes = 0
        self.first_unsent_row = 0
        """The first row that has been added or changed since `columns` returned it."""
        self._restart_row = 0
        """The row at which the step numbers last began again, as they do for a second Trainer in one process."""
        self._early_peaks: dict[int, dict[str, int]] = {}

    def __len__(self) -> int:
        return len(self.step)

    @property
    def last_step(self) -> int:
        return self.step[-1] if self.step else 0

    def rows_before(self, step: int) -> int:
        """Return the number of rows that precede a step, which is also that step's own row."""
        return bisect_left(self.step, step, self._restart_row)

    def append(self, record: dict[str, Any]) -> None:
        """Add a step's record. If it is malformed, this raises before it has changed anything."""
        step, shape, tokens = record["step"], record.get("batch"), record.get("tokens")
        loss, norm, size = record.get("loss"), record.get("gradient_norm"), batch_size(shape)
        values = (
            _UNKNOWN if loss is None else float(loss),
            _UNKNOWN if norm is None else float(norm),
            float(record["seconds"]),
            _UNKNOWN if tokens is None else float(tokens),
            float(int(record["resting_bytes"])),
            float(int(size)),
        )
        peaks = {phase: float(int(peak)) for phase, peak in record["peaks"].items()}
        reserved_bytes = int(record.get("reserved_bytes") or 0)
        self.step.append(step)
        if len(self.step) > 1 and step <= self.step[-2]:
            self._restart_row = len(self.step) - 1
        columns = (self.loss, self.gradient_norm, self.seconds, self.tokens, self.resting_bytes, self.batch_size)
        for column, value in zip(columns, values, strict=True):
            column.append(value)
        self.peak_bytes = max(self.peak_bytes, int(max(peaks.values(), default=0)))
        self.reserved_bytes = max(self.reserved_bytes, reserved_bytes)
        for phase, column in self.peaks.items():
            column.append(peaks.pop(phase, _UNKNOWN))
        for phase, peak in (*peaks.items(), *self._early_peaks.pop(step, {}).items()):
            self._raise_peak(len(self.step) - 1, phase, peak)
        if shape:
            self.shapes.setdefault(size, shape)

    def add_peak(self, step: int, phase: str, peak_bytes: int) -> None:
        """Count an evaluation's or a save's peak towards the step that it followed, whose record may come later."""
        self.peak_bytes = max(self.peak_bytes, peak_bytes)
        if (row := self.rows_before(step)) < len(self):
            self._raise_peak(row, phase, peak_bytes)
            self.first_unsent_row = min(self.first_unsent_row, row)
        else:
            early = self._early_peaks.setdefault(step, {})
            early[phase] = max(early.get(phase, 0), peak_bytes)

    def _raise_peak(self, row: int, phase: str, peak_bytes: float) -> None:
        if phase not in self.peaks:
            self.peaks[phase] = array("d", [_UNKNOWN]) * len(self)
        self.peaks[phase][row] = max(peak_bytes, self.peaks[phase][row])  # `max` keeps its first argument over NaN.

    def peak_at(self, row: int) -> int:
        """Return the highest memory of forward, backward and the optimizer in one row, or 0."""
        peaks = (self.peaks[phase][row] for phase in ("forward", "backward", "optimizer") if phase in self.peaks)
        return int(max(filter(math.isfinite, peaks), default=0))

    def columns(self, start: int, stop: int) -> StepColumns:
        """Return a range of rows, to be sent to a front end."""
        rows = slice(start, stop)
        self.first_unsent_row = min(stop, len(self))
        return StepColumns(
            first_row=start,
            step=tuple(self.step[rows]),
            loss=_finite(self.loss[rows]),
            gradient_norm=_finite(self.gradient_norm[rows]),
            seconds=_finite(self.seconds[rows]),
            tokens=_finite(self.tokens[rows]),
            peaks={phase: _finite(column[rows]) for phase, column in self.peaks.items()},
        )


def _finite(values: Iterable[float]) -> Column:
    return tuple([value if math.isfinite(value) else None for value in values])
