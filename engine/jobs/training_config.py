"""The job that reads a training config."""

from contextlib import suppress
from functools import partial

from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import ReadTrainingConfig
from weighbridge.engine.api.results.training_config import TrainingConfig
from weighbridge.engine.runtime.progress import in_thread
from weighbridge.engine.sources.locate import locate
from weighbridge.engine.sources.model_config import read_model_config
from weighbridge.engine.training.configs.loading import load_config_file
from weighbridge.engine.training.configs.tools import interpret, is_model_json

from .workspace import Workspace


def read_training_config(request: ReadTrainingConfig, _: Workspace) -> Job[TrainingConfig]:
    path = local_path(request.path)
    if path.is_dir() or is_model_json(file := load_config_file(path)):
        return TrainingConfig(str(path), "Trainer", {"path": request.path}, (), (), is_model=True)
    reading = interpret(file, {})
    if reading.needs_model and (address := request.model or reading.settings.get("path")):
        with suppress(WeighbridgeError):  # The settings are still of use, and planning will report the model.
            model_config, _checkpoint = yield from read_model_config((yield from locate(address, "config")))
            reading = yield from in_thread(partial(interpret, file, model_config), lambda: Status("Reading the config"))
    return reading.result()
