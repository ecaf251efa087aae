import importlib.metadata
import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import psutil
import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def gpu_report(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return importlib.import_module("gpu_report")


def test_the_parts_after_a_failed_or_hung_one_still_run_and_nothing_is_left_running(gpu_report, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_report, "_GRACE_SECONDS", 0.1)
    hang = "trap '' INT; sleep 600 & echo $!; wait"
    parts = [
        gpu_report.Part("broken", ["sh", "-c", "echo the cause; exit 3"], 100),
        gpu_report.Part("hung", ["sh", "-c", hang], 2),
        gpu_report.Part("healthy", ["true"], 98),
    ]
    outcomes = list(gpu_report.run_parts(parts, tmp_path, dict(os.environ), time.monotonic() + 100))
    assert [each.result for each in outcomes] == ["failed, with exit status 3", "ran out of time", "passed"]
    assert "the cause" in gpu_report.summary(tmp_path, [], outcomes)
    pid = int((tmp_path / "hung.log").read_text())
    assert pid not in [each.pid for each in psutil.process_iter(["status"]) if each.info["status"] != "zombie"]


def test_only_wheels_that_the_host_lacks_are_used_and_the_rest_are_named(gpu_report, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_report.gpu_host, "PACKAGES", ("pytest", "brought", "damaged", "forgotten"))
    for name in ("pytest", "brought"):
        with zipfile.ZipFile(tmp_path / f"{name}-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "")
    (tmp_path / "damaged-1-py3-none-any.whl").write_text("cut short")
    notes = gpu_report.gpu_host.prepare(site := tmp_path / "site", tmp_path)
    assert [path.name for path in site.glob("*.py")] == ["brought.py"]
    assert "skipped: damaged, forgotten." in notes[-1]
    code = "from weighbridge.app.present import selftest_text, text; print(text.version())"
    bare = subprocess.run([sys.executable, "-S", "-c", code], cwd=site, capture_output=True, text=True, check=False)
    assert bare.stdout.strip() == importlib.metadata.version("weighbridge"), bare.stderr


def test_every_script_and_folder_that_the_report_runs_exists(gpu_report, tmp_path):
    commands = gpu_report.commands(tmp_path, rehearse=False, shrink=1)
    paths = [word for command in commands.values() for word in command if word.startswith(("scripts/", "tests/"))]
    assert len(paths) == len(commands)
    assert [path for path in paths if not (SCRIPTS.parent / path).exists()] == []


def test_a_folder_with_files_in_it_is_refused(tmp_path):
    (mine := tmp_path / "summary.md").write_text("mine")
    command = [sys.executable, SCRIPTS / "gpu_report.py", tmp_path, "--rehearse"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (finished.returncode, mine.read_text()) == (1, "mine")
    assert "is not empty" in finished.stderr
