"""`selftest`."""

from rich.console import Console

from weighbridge.app.cli.options import Device, Json
from weighbridge.app.cli.runner import finish, run
from weighbridge.app.cli.terminal import line
from weighbridge.app.present import selftest_text
from weighbridge.engine.api import requests
from weighbridge.engine.api.results.selftest import SelftestReport


def selftest(device: Device = "auto", as_json: Json = False) -> None:
    """Check the kernels, the memory readings and the predictions on the engine's device."""
    finish(run(requests.Selftest(device), as_json=as_json), _show, as_json=as_json)


def _show(console: Console, report: SelftestReport) -> None:
    for words in selftest_text.lines(report):
        line(console, words)
