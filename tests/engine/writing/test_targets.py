"""What the jobs that write a folder may replace, and what they leave when they are stopped."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from support.files import shard, write_sparse
from support.jobs import COMMAND, check, events_of, failure_of, result_of
from weighbridge.engine import jobs
from weighbridge.engine.api.events import Failed, ShardsPlanned
from weighbridge.engine.api.requests import Consolidate, Merge, Repair
from weighbridge.engine.jobs.workspace import Workspace

WRITERS = ("consolidate", "merge", "repair")


def request(writer, sample, out, force=True):
    model, adapter = str(sample / "model"), str(sample / "adapter-sound")
    return {
        "consolidate": Consolidate(model, str(out), force=force, against_config=False),
        "merge": Merge(adapter, str(out), model, force=force),
        "repair": Repair(adapter, str(out), force=force),
    }[writer]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return found


def is_writing(event):
    return isinstance(event, ShardsPlanned) and event.activity == "Writing"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", ["run_sft.py", "eval_config.json", "README.md", "model_ema.safetensors", "base/x"])
def test_a_file_added_to_an_earlier_output_is_named_before_any_weights_are_written(writer, name, sample, out):
    result_of(request(writer, sample, out))
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("mine")
    before, events = contents(out), events_of(request(writer, sample, out))
    assert (events[-1].finding.code, contents(out)) == ("target-exists", before)
    assert f"would delete {Path(name).parts[0]}," in events[-1].finding.message
    assert not any(map(is_writing, events))


@pytest.mark.parametrize(("first", "second"), [("repair", "consolidate"), ("repair", "merge"), ("merge", "repair")])
def test_an_output_of_another_kind_is_kept(first, second, sample, out):
    result_of(request(first, sample, out))
    before = contents(out)
    assert (failure_of(request(second, sample, out)).code, contents(out)) == ("target-exists", before)


def test_an_adapter_under_a_models_file_name_is_kept(sample, out):
    out.mkdir()
    shutil.copy(sample / "adapter-sound/adapter_model.safetensors", out / "model.safetensors")
    assert failure_of(request("consolidate", sample, out)).code == "target-exists"


def test_a_folder_with_a_config_and_no_weights_is_kept(sample, out):
    out.mkdir()
    (out / "config.json").write_text("{}")
    assert "would delete config.json" in failure_of(request("consolidate", sample, out)).message


def test_the_base_that_the_config_names_is_an_input(sample, model, tmp_path):
    config = shutil.copytree(sample / "adapter-sound", tmp_path / "adapter") / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": str(model)}))
    adapter = str(config.parent)
    assert failure_of(Repair(adapter, str(model), force=True)).code == "target-is-input"
    assert failure_of(Merge(adapter, str(model), str(sample / "model"), force=True)).code == "target-is-input"


def test_a_folder_that_the_sources_config_links_into_is_an_input(sample, model, out):
    result_of(request("consolidate", sample, out))
    (model / "config.json").unlink()
    (model / "config.json").symlink_to(out / "config.json")
    assert failure_of(Consolidate(str(model), str(out), force=True, against_config=False)).code == "target-is-input"


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("existed", [False, True])
def test_a_target_that_appears_or_gains_a_file_during_the_job_is_kept(writer, existed, sample, out):
    if existed:
        result_of(request(writer, sample, out))
    for event in jobs.run(request(writer, sample, out), Workspace()):
        if is_writing(event):
            out.mkdir(exist_ok=True)
            (out / "notes.txt").write_text("mine")
            before = contents(out)
    assert isinstance(event, Failed) and "notes.txt" in event.finding.message
    assert contents(out) == before


def test_new_shards_replace_old_ones_and_permissions_are_kept(sample, out):
    result_of(request("merge", sample, out))
    for path in out.iterdir():
        path.chmod(0o600)
    out.chmod(0o700)
    result_of(request("consolidate", sample, out))
    assert [path.name for path in out.glob("model*")] == ["model.safetensors"]
    assert (mode(out), set(map(mode, out.iterdir()))) == (0o700, {0o600})


def test_an_empty_target_keeps_its_permissions_and_may_be_the_current_folder(sample, out, monkeypatch):
    out.mkdir(mode=0o700)
    monkeypatch.chdir(out)
    result_of(request("consolidate", sample, ".", force=False))
    assert (mode(out), check(Path.cwd()).findings) == (0o700, ())


def test_a_mount_point_is_written_and_replaced(sample, out):
    out.mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    mount = 'mount -t tmpfs none "$0"'
    if not shutil.which("unshare") or subprocess.run([*private, mount, out], check=False).returncode:
        pytest.skip("needs a private mount namespace")
    script = f'{mount}; mkdir "$0/lost+found"; "$@" >&2; "$@" --force >&2; ls "$0"'
    repair = [*COMMAND, "repair", sample / "adapter-sound", out]
    listing = subprocess.run([*private, script, out, *repair], stdout=subprocess.PIPE, text=True, check=True).stdout
    assert listing.split() == ["adapter_config.json", "adapter_model.safetensors", "lost+found"]


STOP_WHILE_MOVING_FILES = """
import os, pathlib, sys
from weighbridge.engine import jobs
from weighbridge.engine.jobs.workspace import Workspace
from weighbridge.engine.api.requests import Consolidate

source, out, how, name = sys.argv[1:]
rename = pathlib.Path.rename

def stopping(self, to):
    if self.parent.name == "new" and self.name == name:
        if how == "killed":
            os.kill(os.getpid(), 9)
        raise OSError(5, "Input/output error")
    return rename(self, to)

pathlib.Path.rename = stopping
print(list(jobs.run(Consolidate(source, out, force=True, against_config=False), Workspace()))[-1].finding.code)
"""


@pytest.mark.parametrize(("how", "ending"), [("killed", (-9, "")), ("failed", (0, "cannot-write\n"))])
@pytest.mark.parametrize("name", ["config.json", "tokenizer.json"])
def test_a_job_that_stops_while_moving_files_leaves_the_earlier_output(how, ending, name, sample, out):
    result_of(request("merge", sample, out))
    before = contents(out)
    words = [sys.executable, "-c", STOP_WHILE_MOVING_FILES, sample / "model", out, how, name]
    finished = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=False)
    assert (finished.returncode, finished.stdout) == ending
    wait_until(lambda: list(out.parent.iterdir()) == [out])
    assert contents(out) == before and (out / shard(4)).exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("moment", ["the cleanup process starts", "the folder appears"])
def test_a_signal_to_every_process_leaves_nothing_behind(number, moment, tmp_path, out):
    source = write_sparse(tmp_path / "zeros.safetensors", 1 << 30)
    words = [*COMMAND, "consolidate", source, out]
    with psutil.Popen(
        words, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as command:
        if moment == "the cleanup process starts":
            wait_until(lambda: len(command.children(recursive=True)) > 1)
        else:
            wait_until(lambda: list(tmp_path.glob(".weighbridge-*")))
        ours = [command, *command.children(recursive=True)]
        for process in ours:
            os.kill(process.pid, number)
        assert "Traceback" not in command.communicate()[1]
        assert command.returncode == 128 + number
    wait_until(lambda: list(tmp_path.iterdir()) == [source])
