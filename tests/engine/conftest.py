import pytest
import torch

from weighbridge.engine.kernels.common import logs, precision
from weighbridge.engine.kernels.common.precision import cpu_prefers_float32


@pytest.fixture(params=["native", "float32", "onednn"])
def any_product(request, monkeypatch):
    """Every route for the CPU's products, whichever this processor would choose."""
    monkeypatch.setattr(precision, "cpu_prefers_float32", lambda _: request.param != "native")
    monkeypatch.setattr(precision, "cpu_prefers_onednn", lambda: request.param == "onednn")
    return request.param


@pytest.fixture
def any_usable_product(any_product):
    """For memory: emulated 16-bit products, which we never choose, take scratch of their own."""
    if any_product == "native" and cpu_prefers_float32(torch.bfloat16):
        pytest.skip("needs a processor with bfloat16 instructions")


@pytest.fixture
def said(caplog):
    """All that the kernels have logged at INFO and above, as one text."""
    logs.say_once.cache_clear()
    caplog.set_level("INFO", "weighbridge")
    return lambda: "\n".join(record.message for record in caplog.records if record.name == "weighbridge")
