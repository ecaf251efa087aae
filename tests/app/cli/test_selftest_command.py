import json

import msgspec
from typer.testing import CliRunner

from support.jobs import command_json
from support.selftests import FAILED_REPORT
from weighbridge.app.cli import runner
from weighbridge.app.cli.application import build_cli
from weighbridge.engine.api.results.selftest import SelftestReport


def test_the_selftest_passes_in_another_python_and_skips_checks_that_need_missing_packages(other_python):
    status, printed = command_json("selftest", "--device", "cpu", "--engine", other_python)
    checks = msgspec.convert(printed, SelftestReport).checks
    assert [(check.outcome, check.reason) for check in checks if check.outcome != "passed"] == [
        ("skipped", "Triton runs only on CUDA"),
        *[("skipped", "the engine does not have bitsandbytes")] * 2,
    ]
    assert all(any(figure.is_checked for figure in check.figures) for check in checks if check.outcome == "passed")
    assert status == 0


def test_a_failed_check_gives_exit_status_1_and_a_markdown_table(monkeypatch):
    monkeypatch.setattr(runner, "run_job", lambda *_: FAILED_REPORT)
    finished = CliRunner().invoke(build_cli(), ["selftest"])
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in finished.output.splitlines() if "|" in line]
    assert finished.exit_code == 1
    assert set("".join(rows[1])) == {"-"}
    assert rows[2:] == [
        ["MLP gradients", "error in float32", "not finite", "torch 3.0e-07", "up to 1.0e-05", "FAILED"],
        ["Triton", "", "", "", "", "skipped"],
    ]
    as_json = CliRunner().invoke(build_cli(), ["selftest", "--json"])
    assert (as_json.exit_code, json.loads(as_json.output)["findings"][0]["code"]) == (1, "selftest-failed")
