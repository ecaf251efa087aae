import gc

import pytest
import torch
from safetensors.torch import load_file

from support.files import cut, shard
from support.jobs import events_of, failure_of, result_of
from weighbridge.engine import jobs
from weighbridge.engine.api.events import Peak, Phase, ShardFinished
from weighbridge.engine.api.requests import Load, Unload
from weighbridge.engine.jobs.workspace import Workspace
from weighbridge.engine.memory import devices


@pytest.fixture(autouse=True)
def _fast_collections():
    """Hide the test process's own objects from the garbage collection that every load begins with."""
    gc.freeze()
    yield
    gc.unfreeze()


def test_load_puts_every_value_on_the_device_and_unload_takes_them_off(sample, device):
    expected = {}
    for path in (sample / "model").glob("*.safetensors"):
        expected |= load_file(path, device)
    size_bytes = sum(tensor.nbytes for tensor in expected.values())
    workspace = Workspace()
    events = events_of(Load(str(sample / "model"), device), workspace)
    torch.testing.assert_close(workspace.weights, expected, rtol=0, atol=0)
    assert events[-1].result.size_bytes == size_bytes
    assert {event.name for event in events if isinstance(event, Phase)} == {"load"}
    assert size_bytes <= next(event for event in events if isinstance(event, Peak)).peak_bytes < 1.2 * size_bytes
    assert result_of(Unload(), workspace).device is None
    assert not workspace.weights


def test_a_cancelled_load_leaves_nothing_loaded(sample):
    workspace = Workspace()
    job = jobs.run(Load(str(sample / "model"), "cpu"), workspace)
    next(event for event in job if isinstance(event, ShardFinished) and workspace.weights)
    job.close()
    assert not workspace.weights


def test_a_broken_model_is_refused_with_its_own_error(model):
    cut(model / shard(3), 9)
    finding = failure_of(Load(str(model), "cpu"))
    assert (finding.code, finding.file) == ("file-truncated", shard(3))


def test_weights_that_cannot_fit_are_refused_before_they_are_read(sample, monkeypatch):
    monkeypatch.setattr(devices, "free_bytes", lambda _: 1 << 20)
    finding = failure_of(Load(str(sample / "model"), "cpu"))
    assert (finding.code, finding.message) == ("out-of-memory", "The weights take 36.0 MiB, and cpu has 1.00 MiB free.")


def test_an_unknown_device_is_refused_with_the_choices(sample):
    assert "cpu" in failure_of(Load(str(sample / "model"), "cuda:99")).remedy
