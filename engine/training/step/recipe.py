"""Sets a model up for training and runs its forward pass, as a user's script would."""

import re
import warnings
from contextlib import AbstractContextManager
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.kernels import patch, unpatch
from weighbridge.engine.runtime.helper_processes import short_message
from weighbridge.engine.training.run import Run
from weighbridge.engine.util.units import abbreviated_list

_MAMBA_TYPES = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")
"""PEFT refuses to adapt their `out_proj`, whose weight the fused kernels read without calling the module."""


def compute_dtype(run: Run) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, run.dtype or "float32")
    return dtype


def loading_dtype(run: Run) -> torch.dtype:
    """Return the dtype to load the model in. A 4-bit base is loaded in 16 bits even if PEFT then casts the rest up."""
    return torch.float32 if run.float32_weights and not run.four_bit else compute_dtype(run)


def four_bit_settings(run: Run) -> Any:
    """Return QLoRA's quantisation settings."""
    import bitsandbytes  # noqa: F401 - If it is absent, transformers fails later with an error that does not say so.

    return transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=run.double_quant,
        bnb_4bit_compute_dtype=compute_dtype(run),
    )


def lora_exclusions(model: Any, run: Run) -> tuple[str, ...]:
    """Return the names of the linear layers that cannot take an adapter, though "all-linear" would give them one.

    Some routers are linear layers that return their choice of experts too, and a grouped layer has other shapes.
    """
    if not run.lora_rank or run.lora_targets:
        return ()
    linear = ((path, each) for path, each in model.named_modules() if isinstance(each, nn.Linear))
    names = {path.rpartition(".")[2] for path, each in linear if re.search("Router|Grouped", type(each).__name__)}
    return (*sorted(names), *["out_proj"] * (model.config.model_type in _MAMBA_TYPES))


def with_lora(model: Any, run: Run) -> Any:
    """Wrap the model in PEFT's LoRA, unless the run trains every weight."""
    if not run.lora_rank:
        return model
    import peft

    targets, excluded = list(run.lora_targets) or "all-linear", list(lora_exclusions(model, run)) or None
    config = peft.LoraConfig(
        r=run.lora_rank, target_modules=targets, exclude_modules=excluded, lora_dropout=run.lora_dropout
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            return peft.get_peft_model(model, config)
    except ValueError as error:
        paths = (path for path, each in model.named_modules() if hasattr(each, "in_features") or hasattr(each, "nf"))
        names = abbreviated_list(sorted({path.rpartition(".")[2] for path in paths}), 12)
        message = f"PEFT refuses the targets {', '.join(run.lora_targets) or 'all-linear'}: {short_message(error)}."
        raise BadRequest(message, remedy=f"Choose the targets among {names}.") from error


def set_up(model: Any, run: Run) -> None:
    """Put the model in training mode, and turn gradient checkpointing and our kernels on or off as the run says."""
    model.train()
    if run.checkpointing and not model.supports_gradient_checkpointing:
        raise BadRequest("transformers cannot checkpoint this architecture.", remedy="Turn checkpointing off.")
    if model.supports_gradient_checkpointing:
        getattr(model, f"{_checkpointing_method(model)}_disable")()
        if getattr(model, "_require_grads_hook", None):  # Checkpointing had made the embeddings require a gradient.
            model.disable_input_require_grads()
    if run.checkpointing:
        getattr(model, f"{_checkpointing_method(model)}_enable")()
    if run.tiled:
        patch(model, **run.patch_arguments)
    else:
        unpatch(model)


def _checkpointing_method(model: Any) -> str:
    """Return the method's current name: later versions of transformers 5 warn of the old one."""
    return "activation_checkpointing" if hasattr(model, "activation_checkpointing_enable") else "gradient_checkpointing"


def batch_of(ids: Tensor, run: Run) -> dict[str, Tensor]:
    """Return the model's inputs for these token ids. In a padded run, the last sequence ends one token early."""
    batch = {"input_ids": ids, "labels": ids}
    if run.padded:
        batch["attention_mask"] = torch.ones_like(ids)
        batch["attention_mask"][-1, -1] = 0
    return batch


def autocast(run: Run, device_type: str) -> AbstractContextManager[Any]:
    is_on = run.is_mixed_precision
    return torch.autocast(device_type, compute_dtype(run) if is_on else None, enabled=is_on)


def forward(model: Any, batch: dict[str, Any], run: Run) -> Any:
    """Run the model with its own loss, and return its outputs."""
    with autocast(run, batch["input_ids"].device.type):
        return model(**batch, use_cache=False)


def trained_parameters(model: Any) -> list[Tensor]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def quantisation_tensors(weight: Tensor) -> list[Tensor]:
    """Return the scales and code books that bitsandbytes keeps beside a 4-bit weight. Other weights have none."""
    state: Any = getattr(weight, "quant_state", None)
    states = [] if state is None else [state, state.state2] if state.nested else [state]
    return [tensor for each in states for tensor in (each.absmax, each.code)]
