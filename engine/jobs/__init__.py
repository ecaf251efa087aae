"""The table of jobs. A new job is a request, a generator function, and a line here."""

import importlib
import traceback
from functools import partial
from pathlib import Path
from typing import Any

from weighbridge.engine.api import requests
from weighbridge.engine.api.errors import InternalError, OutOfMemory, WeighbridgeError, from_os_error
from weighbridge.engine.api.events import Done, Failed, Job, Status
from weighbridge.engine.runtime.progress import in_thread

from .workspace import Workspace

_JOBS: dict[type[requests.Request[Any]], tuple[str, str]] = {
    requests.Inspect: ("inspect", "inspect"),
    requests.Check: ("check", "check"),
    requests.Describe: ("look_inside", "describe"),
    requests.Survey: ("look_inside", "survey"),
    requests.Diff: ("diff", "diff"),
    requests.Consolidate: ("consolidate", "consolidate"),
    requests.Decompose: ("spectrum", "decompose"),
    requests.Repair: ("repair", "repair"),
    requests.Merge: ("merge", "merge"),
    requests.Fit: ("fit", "fit"),
    requests.Measure: ("measure", "measure"),
    requests.Score: ("score", "score"),
    requests.Identify: ("machine", "identify"),
    requests.ListFolder: ("machine", "list_folder"),
    requests.ListCached: ("hub_cache", "list_cached"),
    requests.Selftest: ("selftest", "selftest"),
    requests.Load: ("load", "load"),
    requests.Unload: ("load", "unload"),
    requests.ListDevices: ("list_devices", "list_devices"),
    requests.Sweep: ("sweep", "sweep"),
    requests.WriteSample: ("sample", "write_sample"),
}


def run(request: requests.Request[Any], workspace: Workspace) -> Job[None]:
    """The job's events. The last is `Done` or `Failed`."""
    module_name, function_name = _JOBS[type(request)]
    try:
        # Importing torch takes seconds, during which the job must still answer to Cancel.
        importing = partial(importlib.import_module, f".{module_name}", __name__)
        module = yield from in_thread(importing, lambda: Status("Starting the engine"))
        result = yield from getattr(module, function_name)(request, workspace)
    except Exception as error:
        yield Failed(_typed(error).finding)
    else:
        yield Done(result)


def _typed(error: Exception) -> WeighbridgeError:
    if isinstance(error, WeighbridgeError):
        return error
    if isinstance(error, MemoryError):
        return OutOfMemory("The engine ran out of memory.")
    if isinstance(error, OSError):
        return from_os_error(error)
    from weighbridge.engine.runtime.requirements import explain  # Reading packages' versions takes a while to import.

    if missing := explain(error):
        return missing
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return InternalError(f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {error}")
