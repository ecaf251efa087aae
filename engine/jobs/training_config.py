"""The job that reads a training config. It needs no torch."""

from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import ReadTrainingConfig
from weighbridge.engine.api.results.training_config import TrainingConfig

from .workspace import Workspace


def read_training_config(request: ReadTrainingConfig, _: Workspace) -> Job[TrainingConfig]:
    from weighbridge.engine.training.configs.reading import read_config

    yield Status("Reading the training config")
    return read_config(local_path(request.path))
