import gc

import pytest
import torch

from weighbridge.engine.kernels.common import logs, precision
from weighbridge.engine.kernels.common.precision import cpu_prefers_float32


@pytest.fixture(params=["native", "float32", "onednn"])
def each_matmul_route(request, monkeypatch):
    """Run the test with each way of multiplying on a CPU, whichever this processor would choose."""
    monkeypatch.setattr(precision, "cpu_prefers_float32", lambda _: request.param != "native")
    monkeypatch.setattr(precision, "cpu_prefers_onednn", lambda: request.param == "onednn")
    return request.param


@pytest.fixture
def each_usable_matmul_route(each_matmul_route):
    """Like `each_matmul_route`, but skip emulated 16-bit matmuls, which take extra memory and are never chosen."""
    if each_matmul_route == "native" and cpu_prefers_float32(torch.bfloat16):
        pytest.skip("needs a processor with bfloat16 instructions")


@pytest.fixture
def fast_garbage_collection():
    """Hide the objects that already exist from the garbage collector, for tests of code that calls it often.

    A sweep collects before every peak that it measures, and Trainer collects too. With transformers imported, a full
    collection takes longer than the small steps that the tests run.
    """
    gc.freeze()
    yield
    gc.collect()
    gc.unfreeze()


@pytest.fixture
def kernel_log(caplog):
    """Return a function that gives all that the kernels have logged at INFO and above, as one string."""
    logs.log_once.cache_clear()
    caplog.set_level("INFO", "weighbridge")
    return lambda: "\n".join(record.message for record in caplog.records if record.name == "weighbridge")
