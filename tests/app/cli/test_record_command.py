import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from support.jobs import COMMAND, command
from support.recorder import SCRIPTS, python, stream, streams
from support.streams import explained

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scripts use Linux's limits and signals")


def ending(folder, *arguments):
    finished = command("record", "--out", "run", "--", sys.executable, SCRIPTS / "ending.py", *arguments, cwd=folder)
    return finished, stream(folder / "run")


def test_a_crash_has_the_same_output_traceback_and_status_and_leaves_no_text(tmp_path):
    finished, recorded = ending(tmp_path, "raise", "zebra")
    plain = python(SCRIPTS / "ending.py", "raise", "zebra", cwd=tmp_path)
    assert (finished.returncode, finished.stdout, finished.stderr) == (1, plain.stdout, plain.stderr)
    assert recorded.column("loss") == [float(line) for line in plain.stdout.split()]
    assert recorded.fields("failure", "step", "phase", "exception") == [(6, "forward", "ValueError")]
    assert recorded[-1]["reason"] == "failed" and "zebra" not in str(recorded)


def test_kill_9_leaves_every_finished_step_and_the_last_phase(tmp_path):
    finished, recorded = ending(tmp_path, "kill")
    assert finished.returncode == -signal.SIGKILL and recorded.column("step") == [1, 2, 3, 4, 5]
    assert recorded.fields("phase", "step", "phase", "batch")[-1] == (6, "forward", [3, 4]) and not recorded.of("end")


@pytest.mark.parametrize(
    ("how", "severity", "fact"),
    [
        ("exit", "warning", "exited with status 1 at step 4"),
        ("checked-loss", "error", "first appeared at step 4, in the loss"),
        pytest.param("finish", "warning", "exited with status 3 after step 8", marks=pytest.mark.slow),
        pytest.param("handled", "error", "failed with ValueError", marks=pytest.mark.slow),
        pytest.param("checked-gradient", "error", "step 4, in the gradient of 1.bias", marks=pytest.mark.slow),
    ],
)
def test_a_script_that_stops_itself_is_explained_by_its_reason(tmp_path, how, severity, fact):
    assert "zebra" not in str(ending(tmp_path, how)[1])
    result = explained(tmp_path / "run")[0]
    assert [finding.severity for finding in result.findings] == [severity] and fact in result.verdict


@pytest.mark.slow
def test_an_exit_that_the_script_catches_is_no_failure(tmp_path):
    finished, recorded = ending(tmp_path, "caught-exit")
    assert finished.returncode == 0 and recorded[-1]["reason"] == "finished"


def test_a_full_disk_stops_only_the_recording(tmp_path):
    finished, recorded = ending(tmp_path, "full-disk")
    assert (finished.returncode, len(finished.stdout.split())) == (3, 8)
    assert finished.stderr.count("\n") == 1 and "The training goes on" in finished.stderr
    assert recorded.of("step") and recorded[-1]["reason"] == "recorder-fault"


@pytest.mark.parametrize(
    ("how", "step", "phase"),
    [("limit", 6, "forward"), pytest.param("limit-loading", 0, "setup", marks=pytest.mark.slow)],
)
def test_running_out_of_memory_under_a_limit(tmp_path, how, step, phase):
    finished, recorded = ending(tmp_path, how)
    assert recorded.fields("failure", "step", "phase", "is_out_of_memory") == [(step, phase, True)]
    assert recorded.of("failure")[0]["message"] in finished.stderr and recorded.of("failure")[0]["held"]["weights"]
    assert recorded.of("device")[-1]["total_bytes"] < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.slow
def test_a_process_killed_while_it_builds_its_model_leaves_a_stream(tmp_path):
    assert ending(tmp_path, "kill-loading")[1].fields("phase", "phase") == [("setup",)]


@pytest.mark.slow
def test_ctrl_c_is_recorded_as_an_interruption(tmp_path):
    finished, recorded = ending(tmp_path, "interrupt")
    assert finished.returncode == -signal.SIGINT and recorded[-1]["reason"] == "interrupted"
    assert not recorded.of("failure")


@pytest.mark.slow
def test_a_notebook_that_runs_out_of_memory_and_lives_on(tmp_path):
    recorded = ending(tmp_path, "notebook")[1]
    assert recorded.fields("failure", "exception") == [("MemoryError",)] and recorded[-1]["reason"] == "finished"


@pytest.mark.slow
def test_data_workers_and_forked_children_leave_no_stream(tmp_path):
    finished, recorded = ending(tmp_path, "workers")
    assert finished.returncode == 3 and len(recorded.of("step")) == 8 and len(recorded.of("end")) == 1


@pytest.mark.slow
@pytest.mark.parametrize("sharding", ["ddp", "fsdp"])
def test_torchrun_leaves_one_stream_for_each_rank(tmp_path, sharding):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}")
    words = ("record", "--out", "run", "--", sys.executable, *launcher, SCRIPTS / "ranks.py", sharding)
    finished = command(*words, cwd=tmp_path, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert finished.returncode == 0, finished.stderr
    ranks = streams(tmp_path / "run")
    assert [(each[0]["rank"], each[0]["world_size"]) for each in ranks] == [(0, 2), (1, 2)]
    for rank, recorded in enumerate(ranks):
        assert recorded.column("loss") == json.loads((tmp_path / f"losses-{rank}.json").read_text())
        assert recorded.fields("not_finite", "step", "parameter") == [(3, "0.weight")]
        fit = recorded.of("settings")[-1]["fit"]
        assert (fit["gpus"], fit.get("sharding", "ddp")) == (2, sharding)


@pytest.mark.slow
def test_accelerate_launch_leaves_no_stream_of_its_own(tmp_path):
    launcher = (sys.executable, "-m", "accelerate.commands.launch", "--cpu", "--num_processes=1")
    command("record", "--out", "run", "--", *launcher, SCRIPTS / "ending.py", "finish", cwd=tmp_path)
    assert len(stream(tmp_path / "run").of("step")) == 8


def test_a_python_that_is_too_old_is_told_so_once_and_runs_on(tmp_path):
    (tmp_path / "torch.py").touch()
    (tmp_path / "old.py").write_text(
        "import os, runpy, sys\n"
        "sys.version_info = (3, 9, 0)\n"
        "runpy.run_path(os.environ['PYTHONPATH'] + '/sitecustomize.py', run_name='sitecustomize')\n"
        "import torch\n"
        "print('WEIGHBRIDGE_RECORDING' in os.environ)\n"
    )
    finished = command("record", "--out", "run", "--", sys.executable, "-S", "old.py", cwd=tmp_path)
    assert (finished.returncode, finished.stdout) == (0, "False\n")
    assert finished.stderr.count("needs Python 3.11 or later, and this is 3.9") == 1


def test_the_command_inherits_its_input_and_the_handling_of_signals(tmp_path):
    def run(*prefix):
        shell = [
            "sh",
            "-c",
            'trap "" INT HUP; exec "$@"',
            "sh",
            *prefix,
            "sh",
            "-c",
            "cat; grep SigIgn /proc/$$/status",
        ]
        return subprocess.run(shell, input=b"typed", capture_output=True, cwd=tmp_path, check=True)

    finished = run(*COMMAND, "record", "--")
    assert finished.stdout == run().stdout
    (folder,) = (tmp_path / "weighbridge-runs").iterdir()
    assert folder.name in finished.stderr.decode()


def test_another_python_keeps_its_sitecustomize_and_sees_none_of_our_packages(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'theirs'")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    script = "import sys, sitecustomize; print(sitecustomize.MARK, sys.path); import weighbridge"
    words, options = [tmp_path / "bare/bin/python", "-c", script], {"env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    finished = command("record", "--out", tmp_path / "run", "--", *words, **options)
    plain = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert (finished.stdout, finished.stderr) == (plain.stdout, plain.stderr)
    assert plain.stdout.startswith("theirs") and "No module named 'weighbridge'" in plain.stderr


def test_a_missing_command_is_an_error_and_leaves_no_folder(tmp_path):
    finished = command("record", "--out", "runs/first", "--", "no-such-command", cwd=tmp_path)
    assert (finished.returncode, finished.stdout) == (127, "") and "no-such-command cannot be run" in finished.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("out", "code"), [("earlier", "target-exists"), ("file/run", "cannot-write")])
def test_an_unusable_folder_is_refused_before_the_command_runs(tmp_path, out, code):
    (tmp_path / "earlier").mkdir()
    (tmp_path / "earlier/rank-0-pid-1.wbrec.jsonl").touch()
    (tmp_path / "file").touch()
    finished = command("record", "--out", out, "--", "echo", "ran", cwd=tmp_path)
    assert (finished.returncode, finished.stdout) == (1, "") and code in finished.stderr and out in finished.stderr
