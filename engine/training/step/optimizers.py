"""Builds the optimizers that Trainer offers, with the arguments that Trainer gives them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from weighbridge.engine.api.optimizers import OPTIMIZERS, Optimizer

_LEARNING_RATE = 1e-5


def build(name: Optimizer, parameters: list[Tensor], device_type: str) -> torch.optim.Optimizer:
    """Build the optimizer as it would be on `device_type`, wherever the parameters really are."""
    optimizer: torch.optim.Optimizer = _constructor(name, device_type)(parameters, lr=_LEARNING_RATE)
    return optimizer


def _constructor(name: Optimizer, device_type: str) -> Callable[..., Any]:
    spec = OPTIMIZERS[name]
    if spec.library == "bitsandbytes":
        import bitsandbytes

        return getattr(bitsandbytes.optim, spec.class_name)  # type: ignore[no-any-return]
    if spec.library == "transformers":
        from transformers.optimization import Adafactor

        return partial(Adafactor, scale_parameter=False, relative_step=False)
    # By default torch updates all the tensors at once on a CUDA device, and one at a time elsewhere.
    mode = {"fused": True} if name == "adamw-fused" else {"foreach": device_type == "cuda"}
    return partial(getattr(torch.optim, spec.class_name), **mode)


def state_tensors(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [each for state in optimizer.state.values() for each in state.values() if isinstance(each, Tensor)]
