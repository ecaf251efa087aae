"""down(act(gate(x)) · up(x)), a chunk at a time, with a backward written by hand.

Only `x` is saved. Backward recomputes `gate` and `up` but never `down`: 11 products with trained weights and 8 with
frozen ones, where running autograd on each chunk takes 12 and 9.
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
from weighbridge.engine.kernels.common.precision import Precision
from weighbridge.engine.kernels.common.randomness import RandomState
from weighbridge.engine.kernels.modules.projections import Projection

from . import backends, linear


@dataclass(frozen=True, slots=True)
class GatedMlp:
    """`projections` are gate, up and down."""

    projections: Sequence[Projection]
    activation: Activation
    precision: Precision
    output_dtype: torch.dtype

    @property
    def backend(self) -> backends.Backend:
        return backends.choose(self.projections[0].weight.device, self.precision.work)

    def working_bytes(self, chunk_tokens: int, *, copies: bool = True) -> int:
        """Those of backward, which needs more than forward. It `copies` a chunk's operands to cast or to pack them."""
        (intermediate, hidden), precision = self.projections[0].shape, self.precision
        buffer_bytes: int = chunk_tokens * (3 * intermediate + 2 * hidden * copies) * precision.work.itemsize
        step_bytes = self.backend.gate_scratch_bytes(chunk_tokens, intermediate, precision)
        return buffer_bytes + linear.working_bytes(self.projections, precision, chunk_tokens, step_bytes)

    def __call__(self, x: Tensor, chunk_tokens: int) -> Tensor:
        """`x` is [tokens, hidden]."""
        tensors = [tensor for projection in self.projections for tensor in projection.tensors]
        # Autograd hears of the call before the work is done. Activation checkpointing stops recomputing a layer once
        # its last tensor is saved, which is here, and so is spared all three products.
        y: Tensor = _Node.apply(self, chunk_tokens, x, *tensors)  # type: ignore[no-untyped-call]
        with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
            self._forward(x, y.detach(), chunk_tokens)
        return y

    def _forward(self, x: Tensor, y: Tensor, chunk_tokens: int) -> None:
        products, (gate, up, down) = linear.prepare(self.projections, self.precision, None, chunk_tokens)
        wide = products.buffer(2, chunk_tokens, self.projections[0].shape[0])

        def step(x: Tensor, y: Tensor) -> None:
            g, u = wide[:, : len(x)]
            for projection in (gate, up, down):
                projection.draw(len(x))
            gate.forward(x, g)
            up.forward(x, u)
            self.backend.gate_forward(g, u, self.activation)
            down.forward(g, out := y if y.dtype == g.dtype else products.buffer(*y.shape))
            y.copy_(out)

        for rows in split(len(x), chunk_tokens):
            step(products.operand(x[rows]), y[rows])

    def backward(
        self, x: Tensor, grad_y: Tensor, wanted: Sequence[bool], chunk_tokens: int
    ) -> tuple[Tensor | None, list[Tensor | None]]:
        """The gradient of `x`, and the unrounded sums for the projections' tensors."""
        products, (gate, up, down) = linear.prepare(self.projections, self.precision, wanted[1:], chunk_tokens)
        wide = products.buffer(3, chunk_tokens, self.projections[0].shape[0])

        def step(x: Tensor, grad_y: Tensor, grad_x: Tensor | None) -> None:
            g, u, grad_h = wide[:, : len(x)]
            for projection in (gate, up, down):
                projection.draw(len(x))
            gate.forward(x, g)
            up.forward(x, u)
            down.backward(grad_y, grad_h)
            self.backend.gate_backward(g, u, grad_h, self.activation)
            grad_g, h, grad_u = g, u, grad_h
            down.add_grads(grad_y, h)
            gate.add_grads(grad_g, x)
            up.add_grads(grad_u, x)
            if grad_x is not None:
                out = grad_x if grad_x.dtype == x.dtype else x  # A chunk that was cast is ours, and is done with.
                gate.backward(grad_g, out)
                up.backward(grad_u, out, add=True)
                grad_x.copy_(out)

        grad_x = x.new_empty(x.shape) if wanted[0] else None
        for rows in split(len(x), chunk_tokens):
            step(products.operand(x[rows]), products.operand(grad_y[rows]), None if grad_x is None else grad_x[rows])
        return grad_x, [*gate.sums, *up.sums, *down.sums]


class _Node(torch.autograd.Function):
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
        mlp = replace(ctx.mlp, projections=[projection.holding(saved) for projection in ctx.mlp.projections])
        with torch.autocast(x.device.type, enabled=False), ctx.random.replayed() if ctx.random else nullcontext():
            grad_x, sums = mlp.backward(x, grad_y, ctx.needs_input_grad[2:], ctx.chunk_tokens)
        linear.round_sums(sums, tensors)
        return None, None, grad_x, *sums
