"""`selftest`."""

from rich.console import Console

from ...engine import requests
from ...engine.results import SelftestReport
from .. import selftest_text
from .options import Device, Json
from .runner import finish, run
from .terminal import line


def selftest(device: Device = "auto", as_json: Json = False) -> None:
    """Check the kernels, the memory readings and the predictions on the engine's device."""
    finish(run(requests.Selftest(device), as_json=as_json), _show, as_json=as_json)


def _show(console: Console, report: SelftestReport) -> None:
    for words in selftest_text.lines(report):
        line(console, words)
