"""Builds the optimizers that Trainer offers, with the arguments that Trainer gives them."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from weighbridge.engine.api.optimizers import OPTIMIZERS, Optimizer
from weighbridge.engine.kernels.common import dry_run

LEARNING_RATE = 1e-5


def build(name: Optimizer, parameters: list[Tensor], device_type: str) -> torch.optim.Optimizer:
    """Build the optimizer as it would be on `device_type`, wherever the parameters really are."""
    optimizer: torch.optim.Optimizer = _constructor(name, device_type)(parameters, lr=LEARNING_RATE)
    if OPTIMIZERS[name].library == "bitsandbytes" and dry_run.is_active():
        optimizer.step = partial(_traced_step, optimizer.step, device_type)  # type: ignore[method-assign, assignment]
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


def _traced_step(step: Callable[[], None], device_type: str) -> None:
    """Run a bitsandbytes optimizer's `step` on fake tensors, with warnings silenced.

    Fake tensors are always on the CPU, so bitsandbytes would warn that it cannot page the optimizer's state.
    """
    with warnings.catch_warnings(action="ignore"), _InsideCpuKernels() if device_type == "cpu" else nullcontext():
        step()


class _InsideCpuKernels(TorchFunctionMode):
    """Lets a trace see inside bitsandbytes' update. On a CPU it is plain torch, and copies the parameter many times."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").startswith("optimizer_update"):
            func = partial(func.default.redispatch, torch._C.DispatchKeySet(torch._C.DispatchKey.CPU))
        return func(*args, **(kwargs or {}))


def state_tensors(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [each for state in optimizer.state.values() for each in state.values() if isinstance(each, Tensor)]
