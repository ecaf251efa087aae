"""The jobs, and the function that runs one. A job is registered on its request's class, in `engine.api.requests`."""

import importlib
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from weighbridge.engine.api.errors import InternalError, OutOfMemory, WeighbridgeError, from_os_error
from weighbridge.engine.api.events import Done, Failed, Job, Status
from weighbridge.engine.api.options import validate_options
from weighbridge.engine.api.requests import JobSpec, Request
from weighbridge.engine.runtime.progress import in_thread

from .workspace import Workspace


def run(request: Request[Any], workspace: Workspace) -> Job[None]:
    """Run a request's job and yield its events. The last one is `Done` or `Failed`."""
    try:
        validate_options(request)
        # Importing torch takes seconds, during which the job must still respond to Cancel.
        function = yield from in_thread(partial(import_job, request.job), lambda: Status("Starting the engine"))
        result = yield from function(request, workspace)
    except Exception as error:
        yield Failed(_as_weighbridge_error(error).finding)
    else:
        yield Done(result)


def import_job(spec: JobSpec) -> Callable[[Any, Workspace], Job[Any]]:
    """Import and return the generator function that implements a job."""
    module_name, function_name = spec.implementation.split(":")
    module = importlib.import_module(f".{module_name}", __name__)
    function: Callable[[Any, Workspace], Job[Any]] = getattr(module, function_name)
    return function


def _as_weighbridge_error(error: Exception) -> WeighbridgeError:
    """Convert any exception to an error that has a code and a remedy."""
    if isinstance(error, WeighbridgeError):
        return error
    if isinstance(error, MemoryError):
        return OutOfMemory("The engine ran out of memory.")
    if isinstance(error, OSError):
        return from_os_error(error)
    # Imported late, because it imports importlib.metadata, which is slow.
    from weighbridge.engine.runtime.requirements import as_missing_package

    if missing_package := as_missing_package(error):
        return missing_package
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return InternalError(f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {error}")
