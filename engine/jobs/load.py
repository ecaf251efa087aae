"""Loads a checkpoint's weights onto a device, and unloads them."""

import torch

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import Load, Unload
from weighbridge.engine.api.results.machine import LoadedWeightsInfo
from weighbridge.engine.loading.weights import load_weights, unload_weights
from weighbridge.engine.memory import devices
from weighbridge.engine.sources.locate import open_source

from .workspace import Workspace


def unload(_: Unload, workspace: Workspace) -> Job[LoadedWeightsInfo]:
    unload_weights(workspace.weights)
    yield None
    return LoadedWeightsInfo()


def load(request: Load, workspace: Workspace) -> Job[LoadedWeightsInfo]:
    """Replace the loaded weights with the checkpoint's. After a failure or a cancellation, nothing is loaded."""
    yield from unload(Unload(), workspace)
    device = torch.device(devices.choose(request.device).id)
    source, checkpoint = yield from open_source(request.path)
    return (yield from load_weights(checkpoint, source.path, device, workspace.weights))
