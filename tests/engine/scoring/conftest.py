import gc

import pytest

from support.adapters import AdapterFactory


@pytest.fixture(scope="module")
def factory(tmp_path_factory):
    return AdapterFactory(tmp_path_factory)


@pytest.fixture(autouse=True)
def _freeze_existing_objects():
    """Keep the libraries' objects out of the full garbage collection that follows each model's score, which is slow."""
    gc.freeze()
    yield
    gc.unfreeze()
