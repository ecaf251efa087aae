import pytest

from support.hub_server import point_client_at, serve
from support.small_sample import sample  # noqa: F401


@pytest.fixture
def hub(model, tmp_path, monkeypatch):
    with serve(model) as server:
        point_client_at(server, tmp_path / "cache", monkeypatch)
        yield server
