import pytest
import transformers

from support.steps import LLAMA_70B, save_small
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.training.predict import predictor


@pytest.fixture(autouse=True)
def _collect_garbage_quickly(fast_garbage_collection):
    """Every measurement ends with a collection."""


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Return a function that gives the folder of a small model of a family, with random weights."""
    folder = tmp_path_factory.mktemp("small")
    return lambda family: str(folder / family if (folder / family).exists() else save_small(folder, family))


@pytest.fixture(scope="session")
def llama_70b(tmp_path_factory):
    transformers.LlamaConfig(**LLAMA_70B).save_pretrained(folder := tmp_path_factory.mktemp("70B"))
    return Fit(str(folder), 8192, dtype="bfloat16", device="cuda", checkpointing=True, quick=True)


@pytest.fixture
def fresh_traces():
    """For a test that changes how steps run, whose traces must not be shared with another test."""
    predictor.clear_caches()
    yield
    predictor.clear_caches()
