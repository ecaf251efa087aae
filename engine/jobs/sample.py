"""The job that writes the sample: a model, two adapters and a recording."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import WriteSample
from weighbridge.engine.api.results.checkpoints import SamplePaths
from weighbridge.engine.sample.output import write_sample_folders

from .workspace import Workspace


def write_sample(request: WriteSample, _: Workspace) -> Job[SamplePaths]:
    return (yield from write_sample_folders(local_path(request.folder), force=request.force))
