"""Chooses the backend for the elementwise steps: Triton on a GPU that can run it, and plain torch everywhere else."""

import logging
from functools import cache
from typing import Protocol

import torch
from torch import Tensor

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.kernels.common.activations import ACTIVATIONS, Activation
from weighbridge.engine.kernels.common.logs import log_once
from weighbridge.engine.kernels.common.precision import Precision

from . import torch_ops
from .objective import Objective


class Backend(Protocol):
    """The elementwise steps of the kernels, as `torch_ops` and `triton_ops` implement them.

    `torch_ops` documents each function. The tensors passed to the gate functions, and any `grad`, must be contiguous.
    """

    def gate_forward(self, g: Tensor, u: Tensor, activation: Activation) -> None: ...

    def gate_backward(self, g: Tensor, u: Tensor, grad: Tensor, activation: Activation) -> None: ...

    def gate_scratch_bytes(self, tokens: int, width: int, precision: Precision) -> int: ...

    def cross_entropy(
        self, logits: Tensor, targets: Tensor, objective: Objective, coefficients: Tensor | None, grad: Tensor | None
    ) -> Tensor: ...

    def loss_scratch_bytes(self, tokens: int, width: int, precision: Precision, objective: Objective) -> int: ...


class _DryRunTriton:
    """Stands in for Triton in a dry run. Like Triton's kernels, which work in place, it allocates only the losses."""

    def gate_forward(self, *_: object, **__: object) -> None:
        pass

    gate_backward = gate_forward

    def cross_entropy(self, logits: Tensor, *_: object, **__: object) -> Tensor:
        return logits.new_empty(2, len(logits), dtype=torch.float32)

    def gate_scratch_bytes(self, *_: object, **__: object) -> int:
        return 0

    loss_scratch_bytes = gate_scratch_bytes


def choose(device: torch.device, dtype: torch.dtype) -> Backend:
    """Return the backend for tensors of this device and dtype."""
    if dry_run.emulates_triton():
        return _DryRunTriton()
    return _triton_or_torch(device, dtype) if device.type == "cuda" and dtype != torch.float64 else torch_ops


@cache
def _triton_or_torch(device: torch.device, dtype: torch.dtype) -> Backend:
    """Return the Triton backend if a test kernel runs on the device, and otherwise warn and return the torch one.

    Being installed is not enough: Triton also needs a recent GPU, and a C compiler for its launcher.
    """
    try:
        from . import triton_ops

        g, u = torch.ones(2, 1, 16, dtype=dtype, device=device)
        triton_ops.gate_forward(g, u, ACTIVATIONS["silu"])
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        log_once(
            logging.WARNING, f"Triton cannot run on {device}, so the kernels use plain torch, which is slower. {cause}"
        )
        return torch_ops
    return triton_ops
