import pytest

from support.quantised import Saved


@pytest.fixture
def llama(tmp_path):
    return Saved(tmp_path)
