"""`doctor`."""

from functools import partial

from rich.console import Console

from weighbridge.app.cli.options import Json
from weighbridge.app.cli.runner import finish, run
from weighbridge.app.cli.terminal import findings, line
from weighbridge.app.storage import settings
from weighbridge.engine.api import requests
from weighbridge.engine.api.results.machine import Identity


def doctor(as_json: Json = False) -> None:
    """Show the engine, its device and its packages, and why a GPU goes unused."""
    identity, engine = run(requests.Identify(thorough=True), as_json=as_json), settings.engine()
    finish(identity, partial(_show, engine=engine), as_json=as_json, engine=engine)


def _show(console: Console, identity: Identity, engine: str) -> None:
    facts = {
        "Engine": engine,
        "Host": identity.host,
        "Python": f"{identity.python}, {identity.executable}",
        "Device": identity.device,
        "NVIDIA GPUs": ", ".join(identity.gpus) or "none",
    }
    for name, value in (facts | identity.packages).items():
        line(console, f"{name:<17}{value or 'not installed'}")
    if identity.findings:
        line(console)
        findings(console, identity.findings)
