"""Runs jobs for the command line, with progress on stderr, and ends a command with its output and exit status."""

import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar, cast

import msgspec
import typer
from rich.console import Console

from weighbridge.app.client.engine_choice import EngineChoice
from weighbridge.app.client.supervisor import Supervisor
from weighbridge.app.storage import settings
from weighbridge.engine.api.errors import EngineUnavailable
from weighbridge.engine.api.events import Cancelled, Ending, Event, Failed
from weighbridge.engine.api.findings import Finding, has_error
from weighbridge.engine.api.requests import Request

from .progress import ProgressBars
from .terminal import print_findings

Listener = Callable[[Event], None]
_Result = TypeVar("_Result")
_INTERRUPTED_STATUS = 130
_supervisor: Supervisor | None = None
"""Shared by all of a command's jobs, so that the worker imports torch and probes the CPU only once."""


def run_or_exit(request: Request[_Result], *, as_json: bool, on_event: Listener | None = None) -> _Result:
    """Run a job and return its result. If it fails, print the finding and exit with status 1."""
    outcome = run_job(request, on_event)
    if isinstance(outcome, Finding):
        exit_with_failure(outcome, as_json=as_json)
    return outcome


def run_job(request: Request[_Result], on_event: Listener | None = None) -> _Result | Finding:
    """Run a job and return its result, or the finding that says why it failed. Ctrl+C exits with status 130."""
    try:
        supervisor = _shared_supervisor()
    except EngineUnavailable as error:
        return error.finding
    previous_handler = signal.signal(signal.SIGINT, partial(_cancel, supervisor, supervisor.submit(request)))
    try:
        with ProgressBars(Console(stderr=True)) as bars:
            ending = _wait_for_ending(supervisor, bars.show, on_event)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    if isinstance(ending, Cancelled):
        print("Cancelled.", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED_STATUS)
    return ending.finding if isinstance(ending, Failed) else cast(_Result, ending.result)


def _shared_supervisor() -> Supervisor:
    global _supervisor
    if _supervisor is None:
        engine = _chosen_engine()
        if engine.host and sys.stderr.isatty():
            print(f"On {engine.host}:", file=sys.stderr)
        print_findings(Console(stderr=True), filter(None, [settings.damage_warning()]))
        _supervisor = Supervisor(engine.launch())
    return _supervisor


def _chosen_engine() -> EngineChoice:
    """Return the engine from --engine or the settings. A bad flag is wrong usage; a bad setting is an error."""
    try:
        return EngineChoice.parse(settings.engine())
    except ValueError as error:
        if "WEIGHBRIDGE_ENGINE" in os.environ:
            raise typer.BadParameter(str(error), param_hint="--engine") from error
        remedy = f"Add --engine builtin, or choose another engine in the window's Settings or in {settings.path()}."
        raise EngineUnavailable(f"The engine in your settings cannot be used. {error}", remedy=remedy) from error


def close() -> None:
    """Stop the worker, if a job has started one."""
    global _supervisor
    supervisor, _supervisor = _supervisor, None
    if supervisor:
        supervisor.close()


def _cancel(supervisor: Supervisor, job: int, *_: object) -> None:
    supervisor.cancel(job)


def _wait_for_ending(supervisor: Supervisor, *listeners: Listener | None) -> Ending:
    """Pass events to the listeners until the job ends, and return the event that ended it."""
    while True:
        for _, event in supervisor.poll(0.05):
            if isinstance(event, Ending):
                return event
            for listener in filter(None, listeners):
                listener(event)


def exit_with_result(
    result: _Result,
    print_result: Callable[[Console, _Result], None],
    *,
    as_json: bool,
    write_failures: Sequence[Finding] = (),
    **extra_json: Any,
) -> NoReturn:
    """Print a result, and exit with status 1 if it has an error or if --report or --save could not be written."""
    findings = (*getattr(result, "findings", ()), *write_failures)
    if as_json:
        print_json(result, findings=findings, **extra_json)
    else:
        print_result(Console(), result)
        print_findings(Console(stderr=True), write_failures)
    raise typer.Exit(int(has_error(findings)))


def exit_with_failure(*findings: Finding, as_json: bool) -> NoReturn:
    """Print the findings of a command that has no result, and exit with status 1."""
    if as_json:
        print_json({"findings": findings})
    else:
        print_findings(Console(stderr=True), findings)
    raise typer.Exit(1)


def print_json(result: object, **extra_json: Any) -> None:
    """Print a result's fields and the extra ones as one JSON object, which always has `findings`."""
    fields = msgspec.to_builtins(result) | msgspec.to_builtins(extra_json)
    print(json.dumps({"findings": []} | fields))
