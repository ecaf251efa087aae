"""Sets a model up and takes a step, as a user's script would. The fake step and the real one share all of it."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.requests import Step
from weighbridge.engine.api.results.training import StagePhase
from weighbridge.engine.kernels import patch, unpatch
from weighbridge.engine.util.units import some_of

Mark = Callable[[StagePhase, int | None], None]
_LEARNING_RATE = 1e-5


def compute_dtype(step: Step) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, step.dtype or "float32")
    return dtype


def weights_dtype(step: Step) -> torch.dtype:
    """As loaded. On a 4-bit base, it is PEFT that then casts the rest up."""
    return torch.float32 if step.float32_weights and not step.four_bit else compute_dtype(step)


def four_bit_settings(step: Step) -> Any:
    """Return QLoRA's quantisation settings."""
    import bitsandbytes  # noqa: F401 - If it is absent, transformers fails later with an error that does not say so.

    return transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=compute_dtype(step),
    )


def with_lora(model: Any, step: Step) -> Any:
    if not step.lora_rank:
        return model
    import peft

    targets = list(step.lora_targets) or "all-linear"
    config = peft.LoraConfig(r=step.lora_rank, target_modules=targets, lora_dropout=step.lora_dropout)
    try:
        with warnings.catch_warnings(action="ignore"):
            return peft.get_peft_model(model, config)
    except ValueError as error:
        paths = (path for path, each in model.named_modules() if hasattr(each, "in_features") or hasattr(each, "nf"))
        names = some_of(sorted({path.rpartition(".")[2] for path in paths}), 12)
        message = f"PEFT refuses the targets {', '.join(step.lora_targets) or 'all-linear'}."
        raise BadRequest(message, remedy=f"Choose the targets among {names}.") from error


def _checkpointing_method(model: Any) -> str:
    """Return the method's current name: later versions of transformers 5 warn of the old one."""
    return "activation_checkpointing" if hasattr(model, "activation_checkpointing_enable") else "gradient_checkpointing"


def set_up(model: Any, *, checkpointing: bool, tiled: bool, chunk_tokens: int | None = None) -> None:
    model.train()
    if checkpointing and not model.supports_gradient_checkpointing:
        raise BadRequest("transformers cannot checkpoint this architecture.", remedy="Turn checkpointing off.")
    if model.supports_gradient_checkpointing:
        getattr(model, f"{_checkpointing_method(model)}_disable")()
        if getattr(model, "_require_grads_hook", None):  # Enabling it had the embeddings ask for a gradient.
            model.disable_input_require_grads()
    if checkpointing:
        getattr(model, f"{_checkpointing_method(model)}_enable")()
    if tiled:
        patch(model, mlp_chunk_tokens=chunk_tokens, loss_chunk_tokens=chunk_tokens)
    else:
        unpatch(model)


def make_optimizer(model: Any, step: Step, device_type: str) -> torch.optim.Optimizer:
    """Left to itself, torch steps all the tensors at once on a GPU, and one by one elsewhere."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if step.optimizer == "adamw-8bit":
        import bitsandbytes

        optimizer: torch.optim.Optimizer = bitsandbytes.optim.AdamW8bit(trained, _LEARNING_RATE)
        return optimizer
    if step.optimizer == "adamw-fused":
        return torch.optim.AdamW(trained, _LEARNING_RATE, fused=True)
    kind = torch.optim.SGD if step.optimizer == "sgd" else torch.optim.AdamW
    return kind(trained, _LEARNING_RATE, foreach=device_type == "cuda")


def forward_and_backward(model: Any, ids: Tensor, step: Step) -> Tensor:
    """As in Trainer, only the loss outlives forward."""
    is_mixed = (step.autocast or step.float32_weights) and compute_dtype(step) != torch.float32
    with torch.autocast(ids.device.type, compute_dtype(step) if is_mixed else None, enabled=is_mixed):
        loss: Tensor = model(input_ids=ids, labels=ids, use_cache=False).loss
    loss.backward()
    return loss.detach()


def storages_of(tensors: list[Tensor]) -> dict[int, int]:
    """The size of each, by its identity."""
    return {each.untyped_storage()._cdata: each.untyped_storage().nbytes() for each in tensors}


def tensors_of(module: Any) -> list[Tensor]:
    """With what a 4-bit weight keeps beside it."""
    tensors = [*module.parameters(), *module.buffers()]
    states = [state for each in tensors if (state := getattr(each, "quant_state", None)) is not None]
    states += [state.state2 for state in states if state.nested]
    return tensors + [each for state in states for each in (state.absmax, state.code)]


def state_of(optimizer: torch.optim.Optimizer, parameters: list[Tensor]) -> list[Tensor]:
    states = (optimizer.state.get(parameter, {}) for parameter in parameters)
    return [each for state in states for each in state.values() if isinstance(each, Tensor)]
