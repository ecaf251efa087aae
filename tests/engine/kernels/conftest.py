import pytest

from weighbridge.engine.kernels import products


@pytest.fixture(params=[False, True], ids=["native", "widened"])
def either_product(request, monkeypatch):
    """Both routes for 16-bit products, whichever this processor would choose."""
    monkeypatch.setattr(products, "cpu_prefers_float32", lambda _: request.param)
