"""Trains on random tokens in a bare loop."""

from typing import Any

import torch
from torch import Tensor

from weighbridge.engine.training.run import Run
from weighbridge.engine.training.step import optimizers, recipe

from .meter import STEPS, Meter
from .random_data import random_ids


def train(model: Any, run: Run, device: torch.device, meter: Meter) -> float:
    """Take the steps, evaluate if the run does, and return the last batch's loss."""
    with meter.measuring(model):
        optimizer = optimizers.build(run.optimizer, recipe.trained_parameters(model), device.type)
        batch = recipe.batch_of(random_ids(model, run.batch, run.tokens).to(device), run)
        for _ in range(STEPS):
            meter.begin_step()
            for _ in range(run.accumulation):
                outputs = None
                outputs = recipe.forward(model, batch, run)
                loss: Tensor = outputs.loss
                if not run.keep_outputs:
                    outputs = None
                loss.backward()
                loss = loss.detach()  # Its graph would keep the embeddings and their gradient until the next batch.
            meter.begin_stage(("optimizer", None))
            optimizer.step()
            optimizer.zero_grad()
            outputs = None
            meter.end_step()
        if run.eval_batch:
            batch = recipe.batch_of(random_ids(model, run.eval_batch, run.tokens).to(device), run)
            with torch.no_grad():
                recipe.forward(model.eval(), batch, run)
    return float(loss)
