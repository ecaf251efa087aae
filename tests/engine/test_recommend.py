import pytest

from weighbridge.engine.recommend import recommend
from weighbridge.engine.results import SweepPoint

POINTS = [
    SweepPoint(64, 0, peak_bytes=100, seconds=2.0),
    SweepPoint(128, 0, peak_bytes=200, seconds=1.3),
    SweepPoint(256, 0, peak_bytes=400, seconds=1.04),
    SweepPoint(512, 0, peak_bytes=800, seconds=1.0),
    SweepPoint(1024, 0, out_of_memory=True),
]


@pytest.mark.parametrize(("budget_bytes", "chunk_tokens"), [(None, 256), (400, 256), (399, 128), (100, 64)])
def test_the_smallest_chunk_near_the_best_speed_within_the_budget_is_chosen(budget_bytes, chunk_tokens):
    assert recommend(POINTS, budget_bytes).python == f"mlp = tile_mlp(mlp, chunk_tokens={chunk_tokens})"


def test_nothing_is_recommended_when_nothing_fits():
    assert recommend(POINTS, 99) is None
