"""Runs jobs in this process, or through the real command."""

import json
import subprocess
import sys

from weighbridge.engine import jobs
from weighbridge.engine.api.events import Done, Failed, TensorsListed
from weighbridge.engine.api.requests import Check, Inspect
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint
from weighbridge.engine.checkpoints.values import read_values
from weighbridge.engine.jobs.workspace import Workspace

COMMAND = (sys.executable, "-m", "weighbridge.app")


def events_of(request, workspace=None):
    return [event for event in jobs.run(request, workspace or Workspace()) if event]


def result_of(request, workspace=None):
    ending = events_of(request, workspace)[-1]
    assert isinstance(ending, Done), ending
    return ending.result


def failure_of(request, workspace=None):
    ending = events_of(request, workspace)[-1]
    assert isinstance(ending, Failed), ending
    return ending.finding


def check(path, **options):
    """The comparison with the config takes seconds, so it has tests of its own."""
    return result_of(Check(str(path), **{"against_config": False} | options))


def opened(path):
    return returned(open_checkpoint(path))


def returned(job):
    """Run a generator to its end."""
    try:
        while True:
            next(job)
    except StopIteration as end:
        return end.value


def values_of(path):
    return {tensor.name: read_values(tensor) for tensor in opened(path).tensors}


def faults(path):
    return [(finding.code, finding.file) for finding in check(path).findings if finding.severity == "error"]


def listed(path):
    batches = [event for event in events_of(Inspect(str(path))) if isinstance(event, TensorsListed)]
    return {tensor.name: tensor for batch in batches for tensor in batch.tensors}


def command(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


def command_json(*arguments, **options):
    finished = command(*arguments, "--json", **options)
    assert "Traceback" not in finished.stderr
    return finished.returncode, json.loads(finished.stdout)
