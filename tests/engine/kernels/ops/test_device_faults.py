"""Faults of devices that the tests' machine does not have, emulated on the CPU."""

import copy
import logging

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from support.models import tiny_lm
from weighbridge.engine.kernels import patch
from weighbridge.engine.kernels.common import logs, mps_workaround, precision
from weighbridge.engine.kernels.ops import backends, torch_ops


class OldMps(TorchDispatchMode):
    """Imitates MPS before macOS 15, which drops an `out=` or in-place matmul into a view with a storage offset."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        out = args[0] if func is torch.ops.aten.addmm_.default else kwargs.get("out", kwargs.get("grad_input"))
        return out if out is not None and out.storage_offset() else func(*args, **kwargs)


def gradients(model, ids):
    model(ids, labels=ids).loss.backward()
    return [parameter.grad for parameter in model.parameters()]


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_gradients_are_right_where_writes_at_a_storage_offset_are_dropped(kind, monkeypatch):
    monkeypatch.setattr(mps_workaround, "AFFECTED_DEVICE_TYPES", ("cpu",))
    monkeypatch.setattr(precision, "cpu_prefers_onednn", lambda: False)
    monkeypatch.setattr(torch_ops, "_block_rows", lambda *_: 3)
    stock, ids = tiny_lm(kind), torch.randint(50, (2, 20))
    tiled = patch(copy.deepcopy(stock), mlp_chunk_tokens=8, loss_chunk_tokens=8)
    with OldMps():
        found = gradients(tiled, ids)
    torch.testing.assert_close(found, gradients(stock, ids))


def test_a_triton_probe_that_fails_is_a_warning(caplog):
    logs.log_once.cache_clear()
    assert backends._triton_or_torch.__wrapped__(torch.device("cuda", 99), torch.float32) is torch_ops
    (record,) = [each for each in caplog.records if each.name == "weighbridge"]
    assert (record.levelno, "Triton cannot run on cuda:99" in record.message) == (logging.WARNING, True)
