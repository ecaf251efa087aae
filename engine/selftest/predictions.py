"""Checks the predicted memory of a training step against real steps."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import Measure
from weighbridge.engine.api.results.selftest import Figure
from weighbridge.engine.memory import devices
from weighbridge.engine.runtime.progress import StopFlag, in_thread
from weighbridge.engine.training.run import Run

from .checks import Check, reserved_figures, size_figure, too_little_memory, training_dtype
from .models import METHODS, llama_config, random_model, required_packages

_TOLERANCE = 0.05
_CASES = (("full", False), ("LoRA", False), ("LoRA", True), ("QLoRA", True))
"""Each case's training method, and whether it is tiled. The tiled cases also use gradient checkpointing."""


def checks(device: torch.device) -> Iterator[Check]:
    """Yield a check for each case. On a GPU the step is large enough to dwarf cuBLAS's workspaces and any rounding."""
    if device.type == "cpu":
        tokens, config = 256, llama_config(hidden=128, intermediate=384, layers=3, vocabulary=4000)
    else:
        tokens, config = 4096, llama_config(hidden=1024, intermediate=4096, layers=4, vocabulary=32000)
    dtype = training_dtype(device)
    for method, tiled in _CASES:
        step = Measure("", tokens, dtype=dtype, checkpointing=tiled, device=str(device), tiled=tiled, **METHODS[method])
        name = f"Prediction, {method}, {'tiled' if tiled else 'stock'}"
        yield Check(name, partial(compare_with_real_step, config, step), required_packages(step))


def compare_with_real_step(config: dict[str, Any], step: Measure) -> Job[list[Figure]]:
    """Predict a step's memory, run the step on a model of this config with random weights, and compare the two."""
    # Imported here because these modules need transformers, which the engine may not have.
    from weighbridge.engine.training.measure import real_step
    from weighbridge.engine.training.plan.hardware import own_card
    from weighbridge.engine.training.plan.planner import Planner

    device, planner = torch.device(step.device), Planner(config)
    card = own_card(step.device)
    run = Run.of(step, config, card and replace(card, workspace_bytes=0))  # The measurement leaves those out too.
    predicted = yield from planner.in_background("Tracing", lambda: planner.footprint(run))
    devices.release_unused_memory()
    if predicted.total_bytes > devices.free_bytes(device):
        raise too_little_memory()
    stop = StopFlag()

    def measure_step() -> tuple[int, real_step.MeasuredStep]:
        unrelated_bytes, model = _unrelated_bytes(device), random_model(config, run)
        return unrelated_bytes, real_step.measure_step(model, run, lambda *_: stop.raise_if_cancelled())

    unrelated_bytes, measured = yield from in_thread(measure_step, lambda: None, stop)
    total_bytes = measured.total_bytes - unrelated_bytes
    return [
        size_figure("step", measured.step_bytes, "predicted", predicted.step_bytes, _TOLERANCE),
        size_figure("total", total_bytes, "predicted", predicted.total_bytes, _TOLERANCE),
        *reserved_figures(measured.reserved_bytes),
    ]


def _unrelated_bytes(device: torch.device) -> int:
    """Return the GPU memory in use that is not part of the step: weights loaded earlier, and cuBLAS's workspaces."""
    if device.type == "cuda":
        x = torch.ones(8, 8, device=device, requires_grad=True)
        (x @ x).sum().backward()  # A thread's first matmul allocates a workspace, and backward has its own thread.
        return torch.cuda.memory_allocated(device)
    return torch.mps.current_allocated_memory() if device.type == "mps" else 0
