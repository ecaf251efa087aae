"""Trains on random tokens with transformers' Trainer, or with TRL's SFTTrainer or DPOTrainer."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.optimizers import OPTIMIZERS
from weighbridge.engine.runtime.helper_processes import short_message
from weighbridge.engine.training.run import Run
from weighbridge.engine.training.step import optimizers, recipe

from . import random_data
from .isolation import isolated
from .meter import STEPS, Meter


def _classes_for(run: Run) -> tuple[Any, Any]:
    """Import the run's trainer, and return its class and that of its arguments."""
    if not run.is_trl:
        return transformers.Trainer, transformers.TrainingArguments
    import trl

    names = ("SFTTrainer", "SFTConfig") if run.trainer == "sft" else ("DPOTrainer", "DPOConfig")
    return getattr(trl, names[0]), getattr(trl, names[1])


def train(model: Any, reference: Any, run: Run, device: torch.device, meter: Meter) -> float:
    """Take the steps, evaluate if the run does, and return the last step's loss. Only DPO may have a `reference`."""
    _refuse_float16(model, run, device)
    trainer_class, arguments_class = _classes_for(run)
    with isolated(device) as folder, ExitStack() as hooks:
        try:
            arguments = _on_one_device(arguments_class(folder, **_settings(run, device)), device)
            trainer = trainer_class(model, args=arguments, **_inputs(model, reference, run))
        except ValueError as error:
            message = f"{trainer_class.__name__} refuses this run: {short_message(error)}."
            raise BadRequest(message, remedy="Change that setting, or choose another trainer.") from error
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.add_callback(steps := _StepReporter(meter))
        if run.padded:
            trainer.data_collator = partial(_collate_with_padding, trainer.data_collator)
        if run.keep_outputs and not run.is_trl:
            hooks.enter_context(model.register_forward_pre_hook(lambda *_: steps.outputs.clear()))
            hooks.enter_context(model.register_forward_hook(lambda *call: steps.outputs.append(call[-1])))
        if trainer.accelerator.scaler:  # From its usual scale, it would skip the first updates as overflows.
            trainer.accelerator.scaler = torch.amp.GradScaler(device.type, init_scale=1.0)
        with meter.measuring(model, *[reference] * (reference is not None)):
            trainer.train()
    return float([entry["loss"] for entry in trainer.state.log_history if "loss" in entry][-1])


def _refuse_float16(model: Any, run: Run, device: torch.device) -> None:
    if not (run.is_mixed_precision and run.dtype == "float16"):
        return
    if device.type == "cpu":
        raise BadRequest("Trainer has no float16 autocast on a CPU.", remedy="Train in bfloat16, or turn autocast off.")
    if any(parameter.dtype == torch.float16 for parameter in recipe.trained_parameters(model)):
        message = "With fp16=True, Trainer cannot unscale the gradients of float16 weights."
        raise BadRequest(message, remedy="Keep the weights in float32, or train in bfloat16.")


def _settings(run: Run, device: torch.device) -> dict[str, Any]:
    settings = {
        "per_device_train_batch_size": run.batch,
        "gradient_accumulation_steps": run.accumulation,
        "gradient_checkpointing": run.checkpointing,
        "optim": OPTIMIZERS[run.optimizer].trainer_names[0],
        "learning_rate": optimizers.LEARNING_RATE,
        "bf16": run.is_mixed_precision and run.dtype == "bfloat16",
        "fp16": run.is_mixed_precision and run.dtype == "float16",
        "use_cpu": device.type == "cpu",
        "max_steps": STEPS,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    if run.eval_batch:
        settings |= {"per_device_eval_batch_size": run.eval_batch, "eval_strategy": "steps", "eval_steps": STEPS}
    if run.is_trl:
        settings["max_length"] = run.tokens
    return settings


def _on_one_device(arguments: Any, device: torch.device) -> Any:
    """Restrict the training arguments to `device`, and return them.

    Trainer has no public argument for this: it takes the first GPU, and spreads each batch over all the visible GPUs.
    """
    if device.type == "cuda":
        arguments._setup_devices, arguments._n_gpu = torch.device("cuda", device.index or 0), 1
        torch.cuda.set_device(arguments._setup_devices)
    return arguments


def _inputs(model: Any, reference: Any, run: Run) -> dict[str, Any]:
    inputs = {"train_dataset": random_data.dataset(model, run, run.batch * run.accumulation)}
    if run.eval_batch:
        inputs["eval_dataset"] = random_data.dataset(model, run, run.eval_batch)
    if run.is_trl:
        inputs["processing_class"] = random_data.tokenizer_for(model)
    if reference is not None:
        inputs["ref_model"] = reference
    return inputs


def _collate_with_padding(collate: Callable[[Any], dict[str, Tensor]], examples: Any) -> dict[str, Tensor]:
    """Make the batch's last sequence end one token early, whichever examples the trainer has drawn."""
    batch = collate(examples)
    batch["attention_mask"][-1, -1] = 0
    return batch


class _StepReporter(transformers.TrainerCallback):  # type: ignore[misc]
    """Reports the trainer's steps to the meter. Whatever is put in `outputs` is held until the step ends."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self.outputs: list[Any] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._meter.begin_step()

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._meter.begin_stage(("optimizer", None))

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.outputs.clear()
        self._meter.end_step()
