import huggingface_hub as hf
import pytest
from huggingface_hub.hf_api import api

from support.hub_server import serve
from support.small_sample import sample  # noqa: F401
from weighbridge.engine.sources import hub_requests


@pytest.fixture
def hub(model, tmp_path, monkeypatch):
    """Point the Hub's client at a local server. The client reads its settings only once, so they are patched."""
    with serve(model) as server:
        monkeypatch.setattr(hf.constants, "ENDPOINT", server.url)
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(hf.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(hf.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(api, "endpoint", server.url)
        monkeypatch.setattr(hub_requests, "RETRY_WAITS_SECONDS", (0, 0))
        yield server
