"""The jobs that describe the engine's machine and list its folders."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Identify, ListFolder
from weighbridge.engine.api.results.machine import EngineInfo, FolderListing
from weighbridge.engine.machine.folders import list_entries
from weighbridge.engine.machine.identity import identify_engine

from .workspace import Workspace


def identify(request: Identify, _: Workspace) -> Job[EngineInfo]:
    """Describe the engine's host, Python, packages and best device."""
    return (yield from identify_engine(thorough=request.thorough))


def list_folder(request: ListFolder, _: Workspace) -> Job[FolderListing]:
    """List a folder on the engine's machine."""
    return (yield from list_entries(local_path(request.path)))
