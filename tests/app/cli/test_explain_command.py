import json

import pytest

from support.jobs import command
from support.streams import GIB, WrittenStream

LOG = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.00 GiB. GPU 0 has a total capacity of 24.00 GiB "
    "of which 100.00 MiB is free. Of the allocated memory 17.40 GiB is allocated by PyTorch, and 6.00 GiB is reserved "
    "by PyTorch but unallocated.\n"
)


def test_json_lists_the_steps_and_has_null_for_nan(cli, tmp_path):
    WrittenStream(tmp_path).steps().interlude("evaluation").steps(loss="nan").ends()
    finished = cli("explain", tmp_path, "--json")
    report = json.loads(finished.stdout, parse_constant=pytest.fail)
    assert (finished.returncode, report["findings"][0]["code"]) == (1, "run-not-finite")
    rows = [[step[key] for key in ("step", "loss", "seconds", "tokens", "peak_bytes")] for step in report["steps"]]
    assert rows == [[1, 2.5, 1.0, 2048, 12 * GIB], [2, None, 1.0, 2048, 10 * GIB]]
    assert report["devices"][0]["peak_allocated_bytes"] == 12 * GIB


def test_a_healthy_run_exits_with_zero_and_leads_with_its_verdict(cli, tmp_path):
    WrittenStream(tmp_path / "run").steps(8).ends()
    finished = cli("explain", tmp_path / "run", "--report", tmp_path / "report.md")
    assert (finished.returncode, finished.stdout.splitlines()[0]) == (
        0,
        "The run finished 8 steps, with no fault found.",
    )
    assert "finished 8 steps" in (tmp_path / "report.md").read_text()


def test_a_users_text_stays_text(cli, tmp_path):
    WrittenStream(tmp_path).fails("[bold]Odd\x1b[2J").ends("failed")
    printed = cli("explain", tmp_path).stdout
    assert "[bold]Odd" in printed and "\x1b" not in printed


def test_a_log_is_read_from_a_file_or_from_standard_input(cli, tmp_path):
    (tmp_path / "train.out").write_text(LOG)
    piped = command("explain", "-", "--json", input=LOG)
    for status, report in (cli.json("explain", tmp_path / "train.out"), (piped.returncode, json.loads(piped.stdout))):
        assert (status, report["findings"][0]["code"], report["steps"]) == (1, "oom-fragmentation", [])
        assert report["devices"][0]["index"] == 0
