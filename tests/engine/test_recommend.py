from dataclasses import replace

import pytest

from weighbridge.engine.recommend import recommend, why_none
from weighbridge.engine.results import SweepPoint


def point(chunk_tokens, peak_bytes, seconds):
    return SweepPoint(chunk_tokens, 0, peak_bytes, seconds, seconds, seconds)


UNTILED = point(None, 1000, 1.0)
POINTS = [
    point(64, 100, 2.0),
    point(128, 200, 1.3),
    point(256, 400, 1.04),
    point(512, 800, 1.0),
    point(1024, 1600, 0.5),
    SweepPoint(2048, 0, out_of_memory=True),
]


@pytest.mark.parametrize(("budget_bytes", "chunk_tokens"), [(None, 256), (400, 256), (399, 128), (100, 64)])
def test_the_smallest_fast_chunk_that_saves_memory_and_fits_is_chosen(budget_bytes, chunk_tokens):
    assert recommend("mlp", UNTILED, POINTS, budget_bytes).python == f"patch(model, mlp_chunk_tokens={chunk_tokens})"


def test_a_difference_within_the_noise_does_not_earn_a_larger_chunk():
    assert recommend("mlp", UNTILED, [replace(POINTS[1], seconds_min=1.0), *POINTS[2:]], None).chunk_tokens == 128


@pytest.mark.parametrize(
    ("baseline", "budget_bytes", "words"), [(UNTILED, 99, "fits in 99 B"), (point(None, 100, 1.0), None, "saves no")]
)
def test_when_nothing_is_recommended_the_reason_is_given(baseline, budget_bytes, words):
    assert recommend("loss", baseline, POINTS, budget_bytes) is None
    assert words in why_none(baseline, budget_bytes)
