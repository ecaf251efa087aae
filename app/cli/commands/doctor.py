"""The `doctor` command."""

from functools import partial

from rich.console import Console

from weighbridge.app.cli.options import Json
from weighbridge.app.cli.runner import exit_with_result, run_or_exit
from weighbridge.app.cli.terminal import print_findings, print_line
from weighbridge.app.storage import settings
from weighbridge.engine.api.requests import Identify
from weighbridge.engine.api.results.machine import EngineInfo


def doctor(as_json: Json = False) -> None:
    """Show the engine, its device and its packages, and the reason if a GPU is not being used."""
    identity, engine = run_or_exit(Identify(thorough=True), as_json=as_json), settings.engine()
    exit_with_result(identity, partial(_print_identity, engine=engine), as_json=as_json, engine=engine)


def _print_identity(console: Console, identity: EngineInfo, engine: str) -> None:
    facts = {
        "Engine": engine,
        "Host": identity.host,
        "Python": f"{identity.python}, {identity.executable}",
        "Device": identity.device,
        "NVIDIA GPUs": ", ".join(identity.gpus) or "none",
    }
    for name, value in (facts | identity.packages).items():
        print_line(console, f"{name:<17}{value or 'not installed'}")
    if identity.findings:
        print_line(console)
        print_findings(console, identity.findings)
