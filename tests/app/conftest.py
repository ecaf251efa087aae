import pytest

from support.command_line import CommandLine
from support.environments import environment_with
from support.ssh_server import serve
from weighbridge.app.cli import runner


@pytest.fixture
def cli_with_worker(monkeypatch):
    """The command line in this process, with one real worker for all its commands until `stop_worker` is called."""
    command_line = CommandLine()
    command_line.stop_worker = runner.close
    monkeypatch.setattr(runner, "close", lambda: None)
    yield command_line
    command_line.stop_worker()


@pytest.fixture(scope="session")
def other_python(tmp_path_factory):
    """A user's environment, in a folder whose name has spaces, quotes and shell syntax."""
    folder = tmp_path_factory.mktemp("users") / "my env; $(x) 'q'"
    environment_with(folder, "torch", "transformers", "peft")
    return folder


@pytest.fixture
def sshd(tmp_path_factory, monkeypatch):
    with serve(folder := tmp_path_factory.mktemp("sshd")) as (server, ssh):
        monkeypatch.setenv("WEIGHBRIDGE_SSH", ssh)
        server.folder = folder
        yield server
