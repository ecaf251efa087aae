"""The job that explains a recording, a CUDA memory snapshot, or a log."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Explain
from weighbridge.engine.api.results.monitoring import Explanation
from weighbridge.engine.explaining.inputs import kind_of
from weighbridge.engine.explaining.messages.explain import explain_log, explain_text
from weighbridge.engine.explaining.recordings.explain import explain_recording
from weighbridge.engine.explaining.recordings.recording import Recording
from weighbridge.engine.explaining.snapshots.explain import explain_snapshot

from .workspace import Workspace


def explain(request: Explain, workspace: Workspace) -> Job[Explanation]:
    if request.text is not None:
        return explain_text(request.text, request.path)
    path = local_path(request.path)
    if (kind := kind_of(path)) != "recording":
        return (yield from explain_snapshot(path) if kind == "snapshot" else explain_log(path))
    if not (isinstance(workspace.recording, Recording) and workspace.recording.path == path):
        workspace.recording = Recording(path)
    return (yield from explain_recording(workspace.recording, request))
