"""The `selftest` command."""

from rich.console import Console

from weighbridge.app.cli.options import Json
from weighbridge.app.cli.runner import exit_with_result, run_or_exit
from weighbridge.app.cli.terminal import print_line
from weighbridge.app.present import selftest_text
from weighbridge.engine.api.requests import Selftest
from weighbridge.engine.api.results.selftest import SelftestReport


def selftest(request: Selftest, as_json: Json = False) -> None:
    """Check the kernels, the memory readings and the predictions on the engine's device."""
    exit_with_result(run_or_exit(request, as_json=as_json), _print_report, as_json=as_json)


def _print_report(console: Console, report: SelftestReport) -> None:
    for line in selftest_text.lines(report):
        print_line(console, line)
