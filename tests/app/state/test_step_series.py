import numpy as np
import pytest

from weighbridge.app.state.step_series import StepSeries
from weighbridge.engine.api.results.monitoring import StepColumns

MILLION = 1_000_000


def columns(first_row, losses, **peaks):
    steps, count = tuple(range(first_row + 1, first_row + len(losses) + 1)), len(losses)
    return StepColumns(first_row, steps, tuple(losses), (None,) * count, (0.5,) * count, (100,) * count, peaks)


@pytest.fixture(scope="module")
def long_run():
    losses, series = np.random.default_rng(0).standard_cauchy(MILLION), StepSeries()
    for first_row in range(0, MILLION, 9_973):
        series.add(columns(first_row, losses[first_row : first_row + 9_973].tolist()))
    return series, losses


def test_no_view_of_a_million_steps_hides_a_peak_or_a_dip_of_one_step(long_run):
    series, losses = long_run
    random = np.random.default_rng(1)
    for length in np.geomspace(2, MILLION, 60).astype(int):
        first = random.integers(1, MILLION - length + 2)
        steps, values = series.outline("loss", first, first + length - 1, 500)
        in_view = losses[first - 1 : first - 1 + length]
        assert len(values) <= 1010
        for row in (in_view.argmax(), in_view.argmin()):
            is_near = abs(steps - (first + row)) <= length / 500 + 1
            assert values[is_near].min() <= in_view[row] <= values[is_near].max()


def test_a_close_view_has_the_exact_values(long_run):
    series, losses = long_run
    steps, values = series.outline("loss", 700_000, 700_100, 500)
    assert {*range(700_000, 700_101)} <= {*steps} and (values == losses[steps.astype(int) - 1]).all()


def test_a_phase_that_first_occurs_late_and_once_is_drawn_at_its_step():
    series = StepSeries()
    series.add(columns(0, [1.0] * 100_000))
    series.add(columns(100_000, [1.0], evaluation=(7,)))
    series.add(columns(100_001, [1.0] * 50_000))
    steps, values = series.outline("evaluation", 1, 150_001, 500)
    assert set(values) == {7} and steps == pytest.approx(100_001, abs=300)
    assert series.nearest(100_000.8) == (
        100_001,
        {"loss": 1, "seconds": 0.5, "tokens_per_second": 200, "evaluation": 7},
    )


def test_steps_that_are_sent_again_replace_the_earlier_ones():
    series = StepSeries()
    series.add(columns(0, [9.0] * 500))
    series.add(columns(1, [2.0, None]))
    assert len(series) == 3 and series.outline("loss", 0, 500, 100)[1].tolist() == [9, 2]
    assert "gradient_norm" not in series
