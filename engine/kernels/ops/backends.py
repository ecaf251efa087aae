"""Chooses who does the elementwise steps: Triton on a GPU that can run it, and torch everywhere else."""

import logging
from functools import cache
from typing import Protocol

import torch
from torch import Tensor

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.kernels.common.activations import ACTIVATIONS, Activation
from weighbridge.engine.kernels.common.logs import say_once
from weighbridge.engine.kernels.common.precision import Precision

from . import torch_ops
from .objective import Objective


class Backend(Protocol):
    """`torch_ops` says what each function does. The gate's tensors, and any `grad`, are contiguous."""

    def gate_forward(self, g: Tensor, u: Tensor, activation: Activation) -> None: ...

    def gate_backward(self, g: Tensor, u: Tensor, grad: Tensor, activation: Activation) -> None: ...

    def gate_scratch_bytes(self, tokens: int, width: int, precision: Precision) -> int: ...

    def cross_entropy(
        self, logits: Tensor, targets: Tensor, objective: Objective, weights: Tensor | None, grad: Tensor | None
    ) -> Tensor: ...

    def loss_scratch_bytes(self, tokens: int, width: int, precision: Precision, objective: Objective) -> int: ...


class _AsTriton:
    """For a rehearsal. Triton's kernels work in place, and allocate only the losses."""

    def gate_forward(self, *_: object, **__: object) -> None:
        pass

    gate_backward = gate_forward

    def cross_entropy(self, logits: Tensor, *_: object, **__: object) -> Tensor:
        return logits.new_empty(2, len(logits), dtype=torch.float32)

    def gate_scratch_bytes(self, *_: object, **__: object) -> int:
        return 0

    loss_scratch_bytes = gate_scratch_bytes


def choose(device: torch.device, dtype: torch.dtype) -> Backend:
    if dry_run.device_kind(device.type) == "cuda" and device.type != "cuda":
        return _AsTriton()
    return _triton_or_torch(device, dtype) if device.type == "cuda" and dtype != torch.float64 else torch_ops


@cache
def _triton_or_torch(device: torch.device, dtype: torch.dtype) -> Backend:
    """Being installed is not enough: Triton also needs a recent GPU, and a C compiler for its launcher."""
    try:
        from . import triton_ops

        g, u = torch.ones(2, 1, 16, dtype=dtype, device=device)
        triton_ops.gate_forward(g, u, ACTIVATIONS["silu"])
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        say_once(
            logging.WARNING, f"Triton cannot run on {device}, so the kernels use plain torch, which is slower. {cause}"
        )
        return torch_ops
    return triton_ops
