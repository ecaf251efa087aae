"""The job that tells a recording, a snapshot or a log from a checkpoint, so that the window can route it."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import RecognisePath
from weighbridge.engine.api.results.watching import PathContents
from weighbridge.engine.runtime.progress import in_thread
from weighbridge.engine.sources.recognise import contents_of

from .workspace import Workspace


def recognise_path(request: RecognisePath, _: Workspace) -> Job[PathContents]:
    return (yield from in_thread(lambda: contents_of(request.path), lambda: None))
