"""The job that runs real training steps, to set beside their prediction."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import Measure
from weighbridge.engine.api.results.training import Measurement
from weighbridge.engine.sources.locate import open_source
from weighbridge.engine.training.measure.comparison import predict_and_measure
from weighbridge.engine.training.step.loading import refuse_unloadable

from .workspace import Workspace


def measure(request: Measure, _: Workspace) -> Job[Measurement]:
    source, checkpoint = yield from open_source(request.path)
    refuse_unloadable(checkpoint, source.name)
    return (yield from predict_and_measure(request, checkpoint))
