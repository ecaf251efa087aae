"""The job that measures a kernel's peak memory and time, untiled and at a range of chunk sizes."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import Sweep
from weighbridge.engine.api.results.sweep import SweepReport
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.sources.locate import locate
from weighbridge.engine.sources.model_config import read_model_config
from weighbridge.engine.sweep.run import run_sweep

from .workspace import Workspace


def sweep(request: Sweep, _: Workspace) -> Job[SweepReport]:
    """Run a sweep at the shapes of the request's model, if it names one. Only the model's config is downloaded."""
    if request.path is None:
        return (yield from run_sweep(request))
    config, checkpoint = yield from read_model_config((yield from locate(request.path, "config")))
    model = hyperparameters.from_checkpoint(checkpoint) if checkpoint else hyperparameters.from_config(config)
    return (yield from run_sweep(request, model, config))
