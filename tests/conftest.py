import gc
import os
import shutil

import pytest
import torch
from hypothesis import settings

from support import in_process, leaks
from support.jobs import result_of
from weighbridge.engine.api.requests import WriteSample

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
gc.set_threshold(50_000)  # As in the worker.
os.environ["TORCH_WARM_POOL"] = "0"  # As in the worker.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL reports each trainer that is built.


@pytest.fixture(autouse=True)
def _no_leaked_threads_or_processes():
    with leaks.forbidden():
        yield


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _no_settings(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.delenv("WEIGHBRIDGE_ENGINE", raising=False)


@pytest.fixture(autouse=True)
def _transformers_in_process(request, monkeypatch):
    if not request.node.get_closest_marker("helper_processes"):
        monkeypatch.setattr("weighbridge.engine.runtime.helper_processes.ask_helper", in_process.ask_helper)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return request.param


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """Shared, so not to be changed."""
    folder = tmp_path_factory.mktemp("sample")
    result_of(WriteSample(str(folder)))
    return folder


@pytest.fixture
def model(sample, tmp_path):
    """A copy of the sample's model, to damage."""
    return shutil.copytree(sample / "model", tmp_path / "model")


@pytest.fixture
def cli(monkeypatch):
    """The command line and its jobs, both in this process."""
    from support.command_line import CommandLine, InProcessSupervisor  # A bare GPU host lacks what these import.

    monkeypatch.setattr("weighbridge.app.cli.runner.Supervisor", InProcessSupervisor)
    return CommandLine()
