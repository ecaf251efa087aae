"""Runs one job for the command line: progress on stderr, and a failure as a finding with exit status 1."""

import json
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn, cast

import msgspec
import typer
from rich.console import Console

from ...engine.events import Cancelled, Done, Event, Failed
from ...engine.findings import Finding
from ...engine.requests import Request, ResultT
from ..supervisor import Supervisor
from . import tables
from .progress import ProgressBars

_INTERRUPTED = 130


def run(request: Request[ResultT], *, as_json: bool, on_event: Callable[[Event], None] | None = None) -> ResultT:
    supervisor = Supervisor()
    job = supervisor.submit(request)
    previous_handler = signal.signal(signal.SIGINT, lambda *_: supervisor.cancel(job))
    try:
        with ProgressBars(Console(stderr=True)) as bars:
            ending = _follow(supervisor, bars.show, on_event)
    finally:
        supervisor.close()
        signal.signal(signal.SIGINT, previous_handler)
    if isinstance(ending, Cancelled):
        print("Cancelled.", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED)
    if isinstance(ending, Failed):
        _fail(ending.finding, as_json=as_json)
    return cast(ResultT, ending.result)


def _follow(supervisor: Supervisor, *listeners: Callable[[Event], None] | None) -> Done | Failed | Cancelled:
    while True:
        for _, event in supervisor.poll(0.05):
            if isinstance(event, Done | Failed | Cancelled):
                return event
            for listener in filter(None, listeners):
                listener(event)


def _fail(finding: Finding, *, as_json: bool) -> NoReturn:
    if as_json:
        print_json({"findings": [finding]})
    else:
        tables.findings(Console(stderr=True), [finding])
    raise typer.Exit(1)


def print_json(result: object, **extra: Any) -> None:
    fields = msgspec.to_builtins(result) | msgspec.to_builtins(extra)
    print(json.dumps({"findings": []} | fields))
