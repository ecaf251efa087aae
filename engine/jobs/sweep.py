"""The job that measures a kernel's peak memory and time, untiled and at a range of chunk sizes."""

from typing import Any

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import DEFAULT_SHAPES, Sweep
from weighbridge.engine.api.results.sweep import SweepReport
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.layer_sweep.run import run_layer_sweep
from weighbridge.engine.sources.locate import locate
from weighbridge.engine.sources.model_config import read_model_config
from weighbridge.engine.sweep.run import run_sweep

from .workspace import Workspace


def sweep(request: Sweep, _: Workspace) -> Job[SweepReport]:
    """Run a sweep at the shapes of the request's model, if it names one. Only the model's config is downloaded."""
    model = DEFAULT_SHAPES
    config: dict[str, Any] = {}
    if request.path is not None:
        config, checkpoint = yield from read_model_config((yield from locate(request.path, "config")))
        model = hyperparameters.from_checkpoint(checkpoint) if checkpoint else hyperparameters.from_config(config)
    if request.kernel == "layer":
        return (yield from run_layer_sweep(request, model, config))
    return (yield from run_sweep(request, model))
