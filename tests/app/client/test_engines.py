import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from importlib import metadata

import psutil
import pytest

from support import jobs
from support.files import write_sparse
from support.ssh_server import cut_connections
from weighbridge.app.client import environments, worker_process
from weighbridge.app.client.engine_choice import EngineChoice
from weighbridge.app.client.supervisor import Supervisor
from weighbridge.app.storage import settings
from weighbridge.engine.api import protocol
from weighbridge.engine.api.events import BytesDone, Done, Failed, MemorySample
from weighbridge.engine.api.requests import Check, Identify


@pytest.fixture(autouse=True)
def _use_the_frozen_build_if_given(monkeypatch):
    if program := os.environ.get("WEIGHBRIDGE_FROZEN"):
        monkeypatch.setattr(jobs, "COMMAND", (program,))


def until(supervisor, *kinds):
    while True:
        for _, event in supervisor.poll(0.05):
            if isinstance(event, kinds):
                return event
            assert not isinstance(event, Failed), event


def assert_gone(processes):
    deadline = time.monotonic() + 30
    while left := [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]:
        assert time.monotonic() < deadline, left
        time.sleep(0.1)


def assert_checks_and_sweeps(engine, sample, tmp_path):
    adapter = shutil.copytree(sample / "adapter-broken", tmp_path / "a b; $(touch x) 'c'")
    status, report = jobs.command_json("check", adapter, "--engine", engine)
    assert (status, report["name"], report["findings"][0]["code"]) == (1, adapter.name, "nan-values")
    status, sweep = jobs.command_json(
        f"--engine={engine}",
        "sweep",
        sample / "model",
        "--tokens",
        "128",
        "--chunks",
        "32",
        "--dtype",
        "fp32",
        "--repeats",
        "1",
    )
    assert (status, sweep["points"][0]["peak_bytes"] < sweep["baseline"]["peak_bytes"]) == (0, True)


def test_another_environment_checks_and_sweeps_and_is_left_as_it_was(other_python, sample, tmp_path):
    def installed():
        return {entry.name for entry in other_python.glob("lib/*/site-packages/*")} - {"__pycache__"}

    before = installed()
    assert subprocess.run([other_python / "bin/python", "-P", "-c", "import weighbridge"], check=False).returncode
    assert_checks_and_sweeps(other_python, sample, tmp_path)
    assert installed() == before


def test_a_package_that_the_environment_lacks_is_named_with_its_command(other_python, tmp_path):
    (finding,) = jobs.command_json("sample", tmp_path, "--engine", other_python)[1]["findings"]
    words = ["Run:", str(other_python / "bin/python"), "-m", "pip", "install", "ml_dtypes>=0.5"]
    assert (finding["code"], shlex.split(finding["remedy"])) == ("missing-package", words)


def test_the_doctor_reports_the_saved_environment(other_python):
    settings.save(engine=str(other_python))
    status, identity = jobs.command_json("doctor")
    assert (status, identity["executable"], identity["packages"]["gguf"]) == (0, str(other_python / "bin/python"), None)
    assert identity["packages"]["torch"] == metadata.version("torch")


def test_a_python_that_is_too_old_is_reported_as_such(tmp_path):
    python = tmp_path / "python"
    python.write_text(f"#!{sys.executable}\nimport sys\nsys.version_info = 3, 8\nexec(sys.argv[2])\n")
    python.chmod(0o755)
    (finding,) = jobs.command_json("doctor", "--engine", python)[1]["findings"]
    assert (finding["code"], "too old" in finding["message"]) == ("engine-unavailable", True)


def test_a_host_that_prints_a_banner_checks_and_sweeps(sshd, other_python, sample, tmp_path):
    assert_checks_and_sweeps(f"ssh://gpu-box{other_python}", sample, tmp_path)
    # Once its ssh session has closed, a remote process is no longer sshd's child, and may still be cleaning up.
    orphans = [
        each for each in psutil.process_iter(["cmdline"]) if str(other_python) in "".join(each.info["cmdline"] or ())
    ]
    assert_gone(sshd.children(recursive=True) + orphans)
    assert list((sshd.folder / "tmp").glob("weighbridge*")) == []


def test_a_cut_connection_is_reported_leaves_no_worker_and_the_next_job_reconnects(sshd, other_python, tmp_path):
    supervisor = Supervisor(EngineChoice.parse(f"ssh://gpu-box{other_python}").launch())
    supervisor.submit(Check(str(write_sparse(tmp_path / "huge.safetensors", 1 << 40))))
    until(supervisor, BytesDone)
    assert until(supervisor, MemorySample).devices[-1].used_bytes
    remote_processes = cut_connections(sshd)
    finding = until(supervisor, Failed).finding
    assert (finding.code, "gpu-box" in finding.message, len(remote_processes) >= 2) == ("connection-lost", True, True)
    assert_gone(remote_processes)
    assert list((sshd.folder / "tmp").glob("weighbridge*")) == []
    supervisor.submit(Identify())
    assert until(supervisor, Done, Failed).result.executable == str(other_python / "bin/python")
    supervisor.close()


def test_a_remote_worker_exits_when_the_connection_goes_silent(sshd, other_python, monkeypatch):
    monkeypatch.setattr(protocol, "SILENCE_TIMEOUT_SECONDS", 2)
    supervisor = Supervisor(EngineChoice.parse(f"ssh://gpu-box{other_python}").launch())
    supervisor.start()
    until(supervisor, MemorySample)
    os.kill(supervisor.worker_pid, signal.SIGSTOP)
    workers = [each for each in sshd.children(recursive=True) if "weighbridge.engine.worker" in each.cmdline()]
    assert workers
    assert_gone(workers)
    supervisor.close(0)


def test_a_remote_worker_that_is_killed_is_not_reported_as_a_lost_connection(sshd, other_python, tmp_path):
    supervisor = Supervisor(EngineChoice.parse(f"ssh://gpu-box{other_python}").launch())
    supervisor.submit(Check(str(write_sparse(tmp_path / "huge.safetensors", 1 << 40))))
    until(supervisor, BytesDone)
    next(each for each in sshd.children(recursive=True) if "weighbridge.engine.worker" in each.cmdline()).kill()
    assert "memory ran out" in until(supervisor, Failed).finding.message
    supervisor.close()


@pytest.mark.parametrize(
    ("engine", "words"),
    [("ssh://stranger", "Host key verification failed"), ("ssh://gpu-box/no/python", "was not found")],
)
@pytest.mark.usefixtures("sshd")
def test_an_unknown_host_key_or_python_is_refused(engine, words):
    status, result = jobs.command_json("doctor", "--engine", engine)
    assert (status, result["findings"][0]["code"]) == (1, "engine-unavailable")
    assert words in result["findings"][0]["message"]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("Built-in", EngineChoice()),
        ("ssh://box:python3.12", EngineChoice("python3.12", "box")),
        ("ssh:box", EngineChoice(None, "box")),
        ("ssh://me@box.example:2222/opt/my env/", EngineChoice("/opt/my env", "me@box.example", 2222)),
        ("ssh://box:~/venv/bin/python", EngineChoice("~/venv/bin/python", "box")),
    ],
)
def test_an_engine_is_read_as_typed_and_written_back(typed, expected):
    assert EngineChoice.parse(typed) == expected == EngineChoice.parse(str(expected))


@pytest.mark.parametrize("typed", ["ssh://-oProxyCommand=x", "ssh://a b", "ssh://", "/no/such/env"])
def test_an_invalid_engine_is_wrong_usage(typed):
    assert jobs.command("doctor", "--engine", typed).returncode == 2


def test_environments_with_torch_are_found_in_the_usual_folders(other_python, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for place in ("miniconda3/envs/llm", "code/tuning/.venv"):
        (tmp_path / place).parent.mkdir(parents=True)
        (tmp_path / place).symlink_to(other_python)
    found = {
        place: version for place, version in environments.find_with_torch().items() if place.startswith(str(tmp_path))
    }
    assert found == {
        str(tmp_path / each): metadata.version("torch") for each in ("miniconda3/envs/llm", "code/tuning/.venv")
    }


def test_settings_keep_what_a_later_release_wrote_and_survive_damage():
    settings.save(engine="builtin")
    assert settings.load() == {"version": 1, "engine": "builtin"}
    settings.path().write_text(json.dumps({"version": 7, "new": True}), "utf-16")
    settings.save(engine="ssh://box")
    assert settings.load() == {"version": 7, "new": True, "engine": "ssh://box"}
    settings.path().write_text("{oops")
    assert settings.engine() == "builtin"
    settings.save(engine="ssh://box")
    assert (settings.engine(), settings.path().with_suffix(".damaged.json").read_text()) == ("ssh://box", "{oops")


def test_a_saved_engine_that_no_longer_exists_gets_a_remedy():
    settings.save(engine="/gone/bin/python")
    status, result = jobs.command_json("doctor")
    assert (status, "--engine builtin" in result["findings"][0]["remedy"]) == (1, True)


def test_a_remote_worker_that_is_stuck_is_killed_when_the_connection_closes(sshd, other_python):
    supervisor = Supervisor(EngineChoice.parse(f"ssh://gpu-box{other_python}/bin").launch())
    supervisor.submit(Check("/no/such.safetensors"))
    assert until(supervisor, Failed).finding.message.startswith("On gpu-box: ")
    worker = next(each for each in sshd.children(recursive=True) if "weighbridge.engine.worker" in each.cmdline())
    worker.suspend()
    supervisor.close()
    assert_gone([worker])


def test_a_python_that_never_answers_times_out(tmp_path, monkeypatch):
    (python := tmp_path / "python").write_text("#!/bin/sh\nexec cat 3>&1 >/dev/null\n")
    python.chmod(0o755)
    monkeypatch.setattr(worker_process, "GREETING_TIMEOUT_SECONDS", 0.2)
    supervisor = Supervisor(EngineChoice.parse(str(python)).launch())
    supervisor.submit(Identify())
    assert "did not answer" in until(supervisor, Failed).finding.message
