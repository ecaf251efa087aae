import pytest

from support.environments import environment_with
from support.ssh_server import serve


@pytest.fixture(scope="session")
def other_python(tmp_path_factory):
    """A user's environment, under a name that a shell would make something of."""
    folder = tmp_path_factory.mktemp("users") / "my env; $(x) 'q'"
    environment_with(folder, "torch", "transformers", "peft")
    return folder


@pytest.fixture
def sshd(tmp_path_factory, monkeypatch):
    with serve(folder := tmp_path_factory.mktemp("sshd")) as (server, ssh):
        monkeypatch.setenv("WEIGHBRIDGE_SSH", ssh)
        server.folder = folder
        yield server
