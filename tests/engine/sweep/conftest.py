import pytest

from weighbridge.engine.sweep.meter import PointMeter


@pytest.fixture
def untimed(monkeypatch):
    """Skip the timed passes, for a test that looks only at peaks."""

    def time_round(*_):
        yield
        return 1.0

    monkeypatch.setattr(PointMeter, "_time_round", time_round)
