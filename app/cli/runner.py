"""Runs jobs for the command line: progress on stderr, and a failure as a finding with exit status 1."""

import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, cast

import msgspec
import typer
from rich.console import Console

from weighbridge.app.client.engine_choice import EngineChoice
from weighbridge.app.client.supervisor import Supervisor
from weighbridge.app.storage import settings
from weighbridge.engine.api.errors import EngineUnavailable
from weighbridge.engine.api.events import Cancelled, Done, Event, Failed
from weighbridge.engine.api.findings import Finding, has_error
from weighbridge.engine.api.requests import Request, ResultT

from . import terminal
from .progress import ProgressBars

Listener = Callable[[Event], None]
_INTERRUPTED = 130
_open: list[Supervisor] = []


def run(request: Request[ResultT], *, as_json: bool, on_event: Listener | None = None) -> ResultT:
    ending = attempt(request, on_event)
    if isinstance(ending, Finding):
        fail(ending, as_json=as_json)
    return ending


def attempt(request: Request[ResultT], on_event: Listener | None) -> ResultT | Finding:
    return attempt_each([request], on_event)[0]


def attempt_each(requests: Sequence[Request[ResultT]], on_event: Listener | None = None) -> list[ResultT | Finding]:
    """One after another, in one worker."""
    try:
        engine = EngineChoice.parse(settings.engine())
    except ValueError as error:
        if "WEIGHBRIDGE_ENGINE" in os.environ:
            raise typer.BadParameter(str(error), param_hint="--engine") from error
        remedy = f"Add --engine builtin, or choose another in Settings, which are in {settings.path()}."
        return [EngineUnavailable(f"The saved engine is gone. {error}", remedy=remedy).finding for _ in requests]
    if engine.host and sys.stderr.isatty():
        print(f"On {engine.host}:", file=sys.stderr)
    supervisor, previous_handler = _supervisor(engine), signal.getsignal(signal.SIGINT)
    results: list[ResultT | Finding] = []
    try:
        for request in requests:
            signal.signal(signal.SIGINT, partial(_cancel, supervisor, supervisor.submit(request)))
            with ProgressBars(Console(stderr=True)) as bars:
                ending = _follow(supervisor, bars.show, on_event)
            if isinstance(ending, Cancelled):
                print("Cancelled.", file=sys.stderr)
                raise typer.Exit(_INTERRUPTED)
            results.append(ending.finding if isinstance(ending, Failed) else cast(ResultT, ending.result))
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    return results


def _supervisor(engine: EngineChoice) -> Supervisor:
    """One for all of a command's jobs, so that torch is imported, and the processor probed, only once."""
    if not _open:
        terminal.findings(Console(stderr=True), filter(None, [settings.damage()]))
        _open.append(Supervisor(engine.launch()))
    return _open[0]


def close() -> None:
    while _open:
        _open.pop().close()


def _cancel(supervisor: Supervisor, job: int, *_: object) -> None:
    supervisor.cancel(job)


def _follow(supervisor: Supervisor, *listeners: Listener | None) -> Done | Failed | Cancelled:
    while True:
        for _, event in supervisor.poll(0.05):
            if isinstance(event, Done | Failed | Cancelled):
                return event
            for listener in filter(None, listeners):
                listener(event)


def finish(
    result: ResultT,  # type: ignore[misc]
    show: Callable[[Console, ResultT], None],
    *,
    as_json: bool,
    unwritten: Sequence[Finding] = (),
    **extra: Any,
) -> NoReturn:
    """Print the result, with `extra` fields if as JSON, and exit by its findings and those of `unwritten` files."""
    findings = (*getattr(result, "findings", ()), *unwritten)
    if as_json:
        print_json(result, findings=findings, **extra)
    else:
        show(Console(), result)
        terminal.findings(Console(stderr=True), unwritten)
    raise typer.Exit(int(has_error(findings)))


def fail(finding: Finding, *, as_json: bool) -> NoReturn:
    if as_json:
        print_json({"findings": [finding]})
    else:
        terminal.findings(Console(stderr=True), [finding])
    raise typer.Exit(1)


def print_json(result: object, **extra: Any) -> None:
    fields = msgspec.to_builtins(result) | msgspec.to_builtins(extra)
    print(json.dumps({"findings": []} | fields))
