import random
import statistics
from dataclasses import replace

import pytest

from weighbridge.engine.api.results.sweep import SweepPoint
from weighbridge.engine.sweep.recommend import explain_no_recommendation, recommend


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


def test_a_larger_chunk_is_not_chosen_for_a_gain_within_the_noise():
    assert recommend("mlp", UNTILED, [replace(POINTS[1], seconds_min=1.0), *POINTS[2:]], None).chunk_tokens == 128


@pytest.mark.parametrize(
    ("baseline", "budget_bytes", "words"), [(UNTILED, 99, "fits in 99 B"), (point(None, 100, 1.0), None, "saves no")]
)
def test_when_nothing_is_recommended_the_reason_is_given(baseline, budget_bytes, words):
    assert recommend("loss", baseline, POINTS, budget_bytes) is None
    assert words in explain_no_recommendation(baseline, budget_bytes)


def noisy_sweep(seed, noise):
    """Return points timed over five noisy rounds. The two smallest chunks are slow, and the rest equally fast."""
    rng, points = random.Random(seed), []
    for chunk_tokens, seconds in ((32, 4), (64, 2), (128, 1), (256, 1), (512, 1), (1024, 1)):
        rounds = [seconds * (1 + rng.uniform(0, noise)) for _ in range(5)]
        points.append(SweepPoint(chunk_tokens, 0, chunk_tokens, statistics.median(rounds), min(rounds), max(rounds)))
    return points


@pytest.mark.parametrize(
    ("noise", "auto_chunk_tokens", "budget_bytes", "chunk_tokens", "is_noisy"),
    [
        (0.02, 512, None, 128, False),
        (0.4, 512, None, 512, True),
        (0.4, 512, 300, 256, True),
        (0.4, 32, None, 128, True),
    ],
)
def test_noise_alone_does_not_change_the_choice(noise, auto_chunk_tokens, budget_bytes, chunk_tokens, is_noisy):
    baseline = point(None, 5000, 1.0)
    advice = [recommend("mlp", baseline, noisy_sweep(n, noise), budget_bytes, auto_chunk_tokens) for n in range(50)]
    assert {(each.chunk_tokens, "too noisy to tell" in each.reason) for each in advice} == {(chunk_tokens, is_noisy)}


def test_a_single_round_is_reported_as_too_noisy():
    assert "One round is too noisy to tell" in recommend("mlp", UNTILED, POINTS, None).reason
