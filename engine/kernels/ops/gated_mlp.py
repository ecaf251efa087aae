"""The gated MLP, down(act(gate(x)) · up(x)), one chunk of tokens at a time, with a hand-written backward.

Only `x` is saved. Backward recomputes `gate` and `up` but never `down`. That takes 11 matmuls with trained weights and
8 with frozen ones, where running autograd on each chunk takes 12 and 9.

In the code, g = gate(x), u = up(x) and h = act(g) · u.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from weighbridge.engine.kernels.common.activations import Activation
from weighbridge.engine.kernels.common.chunks import split
from weighbridge.engine.kernels.common.dry_run import first_if_dry_run
from weighbridge.engine.kernels.common.precision import Precision
from weighbridge.engine.kernels.common.random_state import RandomState
from weighbridge.engine.kernels.introspection.projections import Projection

from . import backends, linear


@dataclass(frozen=True, slots=True)
class GatedMlp:
    """A tiled gated MLP, ready to call. `projections` are gate, up and down, in that order."""

    projections: Sequence[Projection]
    activation: Activation
    precision: Precision
    output_dtype: torch.dtype

    @property
    def backend(self) -> backends.Backend:
        return backends.choose(self.projections[0].weight.device, self.precision.work_dtype)

    def working_bytes(self, chunk_tokens: int, *, copies: bool = True) -> int:
        """Return the memory that backward needs at this chunk size, besides its inputs and results. Forward needs less.

        `copies` says whether each chunk's input and upstream gradient are copied, to cast them or make them contiguous.
        """
        (intermediate, hidden), precision = self.projections[0].shape, self.precision
        buffer_bytes: int = chunk_tokens * (3 * intermediate + 2 * hidden * copies) * precision.work_dtype.itemsize
        elementwise_bytes = self.backend.gate_scratch_bytes(chunk_tokens, intermediate, precision)
        return buffer_bytes + linear.working_bytes(self.projections, precision, chunk_tokens, elementwise_bytes)

    def __call__(self, x: Tensor, chunk_tokens: int) -> Tensor:
        """Return the MLP's output for `x`, of shape [tokens, hidden]."""
        tensors = [tensor for projection in self.projections for tensor in projection.tensors]
        # The autograd node is created before the output is computed. Activation checkpointing stops recomputing a
        # layer as soon as its last tensor is saved, which happens here, so it skips all three matmuls.
        y: Tensor = _GatedMlpFunction.apply(self, chunk_tokens, x, *tensors)  # type: ignore[no-untyped-call]
        with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
            self._forward(x, y.detach(), chunk_tokens)
        return y

    def _forward(self, x: Tensor, y: Tensor, chunk_tokens: int) -> None:
        matmuls, (gate, up, down) = linear.prepare(self.projections, self.precision, None, chunk_tokens)
        buffers = matmuls.buffer(2, chunk_tokens, self.projections[0].shape[0])

        def run_chunk(x: Tensor, y: Tensor) -> None:
            g, u = buffers[:, : len(x)]
            for projection in (gate, up, down):
                projection.draw_dropout_masks(len(x))
            gate.forward(x, g)
            up.forward(x, u)
            self.backend.gate_forward(g, u, self.activation)
            down.forward(g, out := y if y.dtype == g.dtype else matmuls.buffer(*y.shape))
            y.copy_(out)

        for rows in first_if_dry_run(split(len(x), chunk_tokens)):
            run_chunk(matmuls.operand(x[rows]), y[rows])

    def backward(
        self, x: Tensor, grad_y: Tensor, needs_grad: Sequence[bool], chunk_tokens: int
    ) -> tuple[Tensor | None, list[Tensor | None]]:
        """Return the gradient of `x`, and the unrounded gradient sums for the projections' tensors."""
        matmuls, (gate, up, down) = linear.prepare(self.projections, self.precision, needs_grad[1:], chunk_tokens)
        buffers = matmuls.buffer(3, chunk_tokens, self.projections[0].shape[0])

        def run_chunk(x: Tensor, grad_y: Tensor, grad_x: Tensor | None) -> None:
            g, u, grad_h = buffers[:, : len(x)]
            for projection in (gate, up, down):
                projection.draw_dropout_masks(len(x))
            gate.forward(x, g)
            up.forward(x, u)
            down.backward(grad_y, grad_h)
            self.backend.gate_backward(g, u, grad_h, self.activation)
            grad_g, h, grad_u = g, u, grad_h
            down.add_grads(grad_y, h)
            gate.add_grads(grad_g, x)
            up.add_grads(grad_u, x)
            if grad_x is not None:
                out = grad_x if grad_x.dtype == x.dtype else x  # If `x` was cast, it is a copy that can be reused.
                gate.backward(grad_g, out)
                up.backward(grad_u, out, add=True)
                grad_x.copy_(out)

        grad_x = x.new_empty(x.shape) if needs_grad[0] else None
        for rows in first_if_dry_run(split(len(x), chunk_tokens)):
            run_chunk(matmuls.operand(x[rows]), matmuls.operand(grad_y[rows]), None if grad_x is None else grad_x[rows])
        return grad_x, [*gate.grad_sums, *up.grad_sums, *down.grad_sums]


class _GatedMlpFunction(torch.autograd.Function):
    """The autograd function of `GatedMlp`. Its forward only allocates the output, which the caller then fills."""

    @staticmethod
    def forward(ctx: Any, mlp: GatedMlp, chunk_tokens: int, x: Tensor, *tensors: Tensor | None) -> Tensor:
        has_dropout = any(adapter.dropout for projection in mlp.projections for adapter in projection.adapters)
        ctx.mlp, ctx.chunk_tokens, ctx.random = mlp, chunk_tokens, RandomState(x.device) if has_dropout else None
        ctx.save_for_backward(x, *tensors)
        return x.new_empty(x.shape, dtype=mlp.output_dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        x, *tensors = ctx.saved_tensors
        saved = iter(tensors)
        mlp = replace(ctx.mlp, projections=[projection.with_tensors(saved) for projection in ctx.mlp.projections])
        with torch.autocast(x.device.type, enabled=False), ctx.random.replayed() if ctx.random else nullcontext():
            grad_x, sums = mlp.backward(x, grad_y, ctx.needs_input_grad[2:], ctx.chunk_tokens)
        linear.round_sums(sums, tensors)
        return None, None, grad_x, *sums
