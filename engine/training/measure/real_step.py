"""Loads a model as a run asks, trains it for two steps in the run's loop, and measures the second."""

import copy
from pathlib import Path
from typing import Any

import torch

from weighbridge.engine.training.run import Run
from weighbridge.engine.training.step import attention, recipe
from weighbridge.engine.training.step.loading import load_model
from weighbridge.engine.training.step.models import without_peft

from . import plain_loop
from .meter import MeasuredStep, Meter, OnStage

__all__ = ["MeasuredStep", "measure_step", "prepare"]


def prepare(folder: Path, config: dict[str, Any], run: Run, device: torch.device) -> Any:
    """Load the model as the run asks, with its quantisation and its LoRA."""
    if run.is_trl:
        import trl  # noqa: F401 - If it is absent, that is said before the model is loaded.
    four_bit = recipe.four_bit_settings(run) if run.four_bit else None
    model = load_model(folder, config, recipe.loading_dtype(run), device, four_bit)
    if run.four_bit and run.float32_weights:
        import peft

        model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
    torch.manual_seed(0)
    return recipe.with_lora(model, run)


def measure_step(model: Any, run: Run, on_stage: OnStage = lambda *_: None) -> MeasuredStep:
    """Train on random tokens. A trainer alters the model, so it cannot be measured a second time."""
    device = next(model.parameters()).device
    meter, flash = Meter(device, on_stage), "flash_attention_2" if device.type == "cuda" else None
    with attention.using(without_peft(model), run.attention, flash=flash):
        # DPOTrainer would load this copy itself, but onto every GPU that it can see.
        reference = copy.deepcopy(model).eval() if run.trainer == "dpo" and not run.lora_rank else None
        recipe.set_up(model, run)
        if run.trainer == "plain":
            return meter.result(plain_loop.train(model, run, device, meter))
        from . import real_trainers  # Imported here because a bare loop does not need accelerate.

        return meter.result(real_trainers.train(model, reference, run, device, meter))
