"""Runs the command line in the test's own process."""

import gc
import json
from contextlib import chdir
from types import SimpleNamespace

from typer.testing import CliRunner

from weighbridge.app.cli import application
from weighbridge.app.client import decode
from weighbridge.engine import jobs
from weighbridge.engine.api import protocol
from weighbridge.engine.jobs.workspace import Workspace


class InProcessSupervisor:
    """Runs each job in the test's process, which has already imported torch, but through the protocol's JSON."""

    def __init__(self, _launch):
        self._events = iter(())

    def submit(self, request):
        gc.freeze()  # Jobs that measure memory collect garbage often, which is slow with torch's objects to visit.
        received = protocol.decode_request(json.loads(protocol.run_line(1, request)))
        self._events = filter(None, jobs.run(received, Workspace()))
        return 1

    def poll(self, _timeout_seconds):
        return [decode.decode(protocol.event_line(1, next(self._events)))]

    def close(self):
        gc.unfreeze()


class CommandLine:
    """Like `support.jobs.command` and `command_json`, for tests that are not about the command's own process."""

    def __call__(self, *arguments, cwd="."):
        words = list(map(str, arguments))
        with chdir(cwd):
            result = CliRunner().invoke(application.build_cli(words[0]), words, catch_exceptions=False)
        return SimpleNamespace(returncode=result.exit_code, stdout=result.stdout, stderr=result.stderr)

    def json(self, *arguments, cwd="."):
        finished = self(*arguments, "--json", cwd=cwd)
        assert "Traceback" not in finished.stderr
        return finished.returncode, json.loads(finished.stdout)
