"""The output layer and the loss in one, a chunk of tokens at a time. Padding never reaches the products.

A chunk's logits are overwritten with their own gradient, which is used at once. So the gradients are known in forward,
up to the factor that backward brings: 2 products with a frozen head and 3 with a trained one, as without chunks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from weighbridge.engine.kernels.common.chunks import split
from weighbridge.engine.kernels.common.precision import Precision
from weighbridge.engine.kernels.common.randomness import RandomState
from weighbridge.engine.kernels.modules.projections import Projection

from . import backends, linear
from .targets import Targets


@dataclass(frozen=True, slots=True)
class FusedLoss:
    head: Projection
    targets: Targets
    precision: Precision

    @property
    def backend(self) -> backends.Backend:
        return backends.choose(self.head.weight.device, self.precision.work)

    def working_bytes(self, chunk_tokens: int) -> int:
        (classes, hidden), precision = self.head.shape, self.precision
        buffer_bytes: int = chunk_tokens * (classes + hidden) * precision.work.itemsize
        gathered_bytes = chunk_tokens * hidden * precision.sums.itemsize
        step_bytes = self.backend.loss_scratch_bytes(chunk_tokens, classes, precision, self.targets.objective)
        # Each token has its target and its position, and a dozen numbers on the way to its loss.
        row_bytes = (len(self.targets.flat) + chunk_tokens) * (17 + 12 * precision.sums.itemsize)
        head_bytes = linear.working_bytes([self.head], precision, chunk_tokens, max(step_bytes, gathered_bytes))
        return buffer_bytes + row_bytes + head_bytes

    def __call__(self, x: Tensor, chunk_tokens: int) -> tuple[Tensor, Tensor]:
        """`x` is [tokens, hidden]."""
        arguments = (self, chunk_tokens, torch.is_grad_enabled(), x, *self.head.tensors)
        loss, nll = _Node.apply(*arguments)  # type: ignore[no-untyped-call]
        return loss, nll

    def run(
        self, x: Tensor, weights: Tensor | None, wanted: Sequence[bool], chunk_tokens: int
    ) -> tuple[Tensor, list[Tensor | None]]:
        """Every row's loss and nll and, with `weights`, the gradient of `x` and the sums for the head's tensors."""
        targets, (classes, hidden) = self.targets, self.head.shape
        products, (head,) = linear.prepare([self.head], self.precision, wanted[1:], chunk_tokens)
        parts = x.new_zeros(2, len(x), dtype=self.precision.sums)
        grad_x = x.new_zeros(x.shape) if wanted and wanted[0] else None
        wide, narrow = products.buffer(chunk_tokens, classes), products.buffer(chunk_tokens, hidden)
        for chunk in split(len(targets.rows), chunk_tokens):
            rows = targets.rows[chunk]
            z, edge = wide[: len(rows)], narrow[: len(rows)].copy_(x[rows])
            head.draw(len(rows))
            head.forward(edge, z)
            own_weights = None if weights is None else weights[:, rows]
            parts[:, rows] = self.backend.cross_entropy(z, targets.flat[rows], targets.objective, own_weights, z)
            head.add_grads(z, edge)
            if grad_x is not None:
                head.backward(z, edge)
                grad_x[rows] = edge.to(x.dtype)
        return targets.objective.losses(parts, classes), [grad_x, *head.sums]

    def knows_gradients_early(self, wanted: Sequence[bool]) -> bool:
        """Not in float16, where they underflow without GradScaler's factor; nor if each row brings its own to a sum."""
        one_factor = self.targets.objective.reduction != "none" or not any(wanted[1:])
        return any(wanted) and one_factor and self.precision.dtype != torch.float16


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, fused: FusedLoss, chunk_tokens: int, needs_grad: bool, x: Tensor, *tensors: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        ctx.fused, ctx.chunk_tokens, ctx.random = fused, chunk_tokens, RandomState(x.device)
        ctx.save_for_backward(x, *tensors)
        ctx.set_materialize_grads(False)
        wanted, weights = ctx.needs_input_grad[3:], None
        if needs_grad and fused.knows_gradients_early(wanted):
            weights = fused.targets.weights(x.new_ones((), dtype=fused.precision.sums), None, fused.head.shape[0])
        with torch.autocast(x.device.type, enabled=False):
            losses, grads = fused.run(x, weights, () if weights is None else wanted, chunk_tokens)
        ctx.early = None if weights is None else grads
        return fused.targets.reduce(losses)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_loss: Tensor | None, grad_nll: Tensor | None) -> tuple[Tensor | None, ...]:
        fused, (x, *tensors) = ctx.fused, ctx.saved_tensors
        grads, ctx.early = ctx.early, None  # They are scaled in place, so a second backward computes its own.
        if grad_loss is None and grad_nll is None:
            return (None,) * len(ctx.needs_input_grad)
        if grads is not None and grad_loss is not None and grad_nll is None:
            _scale(grads, grad_loss.flatten().expand(len(x)), ctx.chunk_tokens)
        else:
            del grads
            weights = fused.targets.weights(grad_loss, grad_nll, fused.head.shape[0])
            fused = replace(fused, head=fused.head.holding(iter(tensors)))
            with torch.autocast(x.device.type, enabled=False), ctx.random.replayed():
                _, grads = fused.run(x, weights, ctx.needs_input_grad[3:], ctx.chunk_tokens)
        linear.round_sums(grads, [x, *tensors])
        return None, None, None, *grads


def _scale(grads: list[Tensor | None], upstream: Tensor, chunk_tokens: int) -> None:
    grad_x, *sums = grads
    if grad_x is not None:
        for rows in split(len(grad_x), chunk_tokens):  # The CPU makes float32 copies of what it multiplies here.
            grad_x[rows].mul_(upstream[rows, None])
    for total in sums:
        if total is not None and len(upstream):
            total.mul_(upstream[0])
