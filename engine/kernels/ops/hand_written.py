"""What the kernels with a hand-written backward share: an autograd function that saves only their input."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from weighbridge.engine.kernels.common.precision import Precision
from weighbridge.engine.kernels.common.random_state import RandomState
from weighbridge.engine.kernels.introspection.projections import Projection

from . import linear
from .guards import InputVersions, refuse_second_order


@dataclass(frozen=True, slots=True)
class HandWrittenKernel(ABC):
    """A function of each token, made of linear layers, that runs one chunk of tokens at a time.

    The last of the `projections` gives the output.
    """

    projections: Sequence[Projection]
    precision: Precision
    output_dtype: torch.dtype

    def __call__(self, x: Tensor, chunk_tokens: int) -> Tensor:
        """Return the output for `x`, of shape [tokens, width]."""
        tensors = [tensor for projection in self.projections for tensor in projection.tensors]
        # The autograd node is created before the output is computed. Activation checkpointing stops recomputing a
        # layer as soon as its last tensor is saved, which happens here, so it skips that kernel's matmuls.
        y: Tensor = _Function.apply(self, chunk_tokens, x, *tensors)  # type: ignore[no-untyped-call]
        with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
            self.forward(x, y.detach(), chunk_tokens)
        return y

    @abstractmethod
    def forward(self, x: Tensor, y: Tensor, chunk_tokens: int) -> None:
        """Write the output for `x` to `y`."""

    @abstractmethod
    def backward(
        self, x: Tensor, grad_y: Tensor, needs_grad: Sequence[bool], chunk_tokens: int
    ) -> tuple[Tensor | None, list[Tensor | None]]:
        """Return the gradient of `x`, and the unrounded gradient sums for the projections' tensors."""

    @abstractmethod
    def working_bytes(self, chunk_tokens: int) -> int:
        """Return the memory that backward needs at this chunk size, besides its inputs and results."""


class _Function(torch.autograd.Function):
    """The autograd function of `HandWrittenKernel`. Its forward only allocates the output, which the caller fills."""

    @staticmethod
    def forward(ctx: Any, kernel: HandWrittenKernel, chunk_tokens: int, x: Tensor, *tensors: Tensor | None) -> Tensor:
        has_dropout = any(adapter.dropout for projection in kernel.projections for adapter in projection.adapters)
        ctx.kernel, ctx.chunk_tokens, ctx.random = kernel, chunk_tokens, RandomState(x.device) if has_dropout else None
        ctx.versions = InputVersions([x])
        ctx.save_for_backward(x, *tensors)
        return x.new_empty(len(x), kernel.projections[-1].shape[0], dtype=kernel.output_dtype)

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_order()
        ctx.versions.check()
        x, *tensors = ctx.saved_tensors
        saved = iter(tensors)
        kernel = replace(ctx.kernel, projections=[each.with_tensors(saved) for each in ctx.kernel.projections])
        with torch.autocast(x.device.type, enabled=False), ctx.random.replayed() if ctx.random else nullcontext():
            grad_x, sums = kernel.backward(x, grad_y, ctx.needs_input_grad[2:], ctx.chunk_tokens)
        linear.round_sums(sums, tensors)
        return None, None, grad_x, *sums
