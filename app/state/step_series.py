"""A run's values by step, in arrays that grow, and their outline at any zoom."""

from functools import cached_property
from typing import TypeAlias

from weighbridge.engine.api.results.monitoring import StepColumns

from .lazy_modules import np

Floats: TypeAlias = "np.ndarray[tuple[int, ...], np.dtype[np.float64]]"
_BLOCK_ROWS = 64


class _GrowingArray:
    """Floats that can be appended to in constant time. Rows that were never written are NaN."""

    def __init__(self) -> None:
        self._buffer: Floats = np.empty(0)
        self.values = self._buffer

    def write(self, first_row: int, values: Floats, expected_rows: int = 0) -> None:
        """Replace everything from `first_row` on. Making room for `expected_rows` at once saves copying later."""
        end = first_row + len(values)
        if end > len(self._buffer):
            self._buffer = np.empty(2 * max(end, expected_rows))  # The spare half costs nothing until it is written to.
            self._buffer[: len(self.values)] = self.values
        self._buffer[len(self.values) : first_row] = np.nan
        self._buffer[first_row:end] = values
        self.values = self._buffer[:end]


class _Quantity:
    """One value for each row, with the least and the greatest of each block of rows, so that a wide view reads few."""

    def __init__(self) -> None:
        self.rows, self._lows, self._highs = _GrowingArray(), _GrowingArray(), _GrowingArray()

    def write(self, first_row: int, values: Floats, expected_rows: int) -> None:
        self.rows.write(first_row, values, expected_rows)
        block = first_row // _BLOCK_ROWS
        changed = self.rows.values[block * _BLOCK_ROWS :]
        lows, highs = _extremes(changed, changed, _BLOCK_ROWS)
        self._lows.write(block, lows)
        self._highs.write(block, highs)

    def extremes(self, start: int, stop: int, width: int) -> tuple[Floats, Floats]:
        """Return the least and greatest of each `width` rows, a power of two that divides `start` and `stop`."""
        if width < _BLOCK_ROWS:
            return _extremes(self.rows.values[start:stop], self.rows.values[start:stop], width)
        blocks = slice(start // _BLOCK_ROWS, stop // _BLOCK_ROWS)
        return _extremes(self._lows.values[blocks], self._highs.values[blocks], width // _BLOCK_ROWS)


def _extremes(lows: Floats, highs: Floats, width: int) -> tuple[Floats, Floats]:
    starts = np.arange(0, len(lows), width)
    return np.fmin.reduceat(lows, starts), np.fmax.reduceat(highs, starts)


class StepSeries:
    """One rank's steps. A quantity is `loss`, `gradient_norm`, `seconds`, `tokens_per_second` or a phase's peak."""

    def __init__(self) -> None:
        self._quantities: dict[str, _Quantity] = {}
        self._row_count = 0

    @cached_property
    def _steps(self) -> _GrowingArray:
        """The step of each row. It is made on first use, so that an empty series does not import NumPy."""
        return _GrowingArray()

    def __len__(self) -> int:
        return self._row_count

    def __contains__(self, name: str) -> bool:
        """Return whether any step has a value of this quantity."""
        return name in self._quantities

    @property
    def steps(self) -> Floats:
        return self._steps.values

    def add(self, columns: StepColumns, expected_rows: int = 0) -> None:
        """Add steps. They replace any rows from their `first_row` on, as when a job starts again in a new worker."""
        first_row = min(columns.first_row, len(self))
        earlier_step = self.steps[first_row - 1] if first_row else 0
        steps = np.maximum.accumulate(np.array((earlier_step, *columns.step), float))[1:]
        self._steps.write(first_row, steps, expected_rows)
        self._row_count = len(self.steps)
        given = {"loss": columns.loss, "gradient_norm": columns.gradient_norm, "seconds": columns.seconds}
        arrays = {name: np.array(column, float) for name, column in (given | columns.peaks).items()}
        seconds = np.where(arrays["seconds"] > 0, arrays["seconds"], np.nan)
        arrays["tokens_per_second"] = np.array(columns.tokens, float) / seconds
        for name, values in arrays.items():
            if name not in self and not np.isnan(values).all():
                self._quantities[name] = _Quantity()
        for name, quantity in self._quantities.items():
            quantity.write(first_row, arrays.get(name, np.full(len(columns.step), np.nan)), expected_rows)

    def outline(self, name: str, first_step: float, last_step: float, most_bins: int) -> tuple[Floats, Floats]:
        """Return the steps and values of a line through a range, and just beyond it. Unknown values are left out.

        If the range has more than about `most_bins` steps, they are put in bins, and the line passes through the least
        and the greatest value of each. No peak is therefore lost, however far out the view is.
        """
        start, stop = map(int, np.searchsorted(self.steps, (first_step, last_step)))
        start, stop = max(start - 1, 0), min(stop + 1, len(self))
        width = 1 << max((stop - start - 1) // most_bins, 0).bit_length()
        start, stop = start - start % width, stop + -stop % width  # Fixed bins do not shimmer as the view moves.
        lows, highs = self._quantities[name].extremes(start, stop, width)
        if width == 1:
            steps, values = self.steps[start:stop], highs
        else:
            first_rows = np.arange(start, min(stop, len(self)), width)
            middles = (self.steps[first_rows] + self.steps[np.minimum(first_rows + width, len(self)) - 1]) / 2
            steps, values = middles.repeat(2), np.column_stack((lows, highs)).ravel()
        is_known = ~np.isnan(values)
        return steps[is_known], values[is_known]

    def nearest(self, step: float) -> tuple[int, dict[str, float]]:
        """Return the recorded step that is nearest to `step`, and the values that it has."""
        row = min(int(np.searchsorted(self.steps, step - 0.5)), len(self) - 1)
        values = {name: float(quantity.rows.values[row]) for name, quantity in self._quantities.items()}
        return int(self.steps[row]), {name: value for name, value in values.items() if not np.isnan(value)}
