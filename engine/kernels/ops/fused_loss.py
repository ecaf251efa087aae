"""The output layer fused with the cross-entropy loss, one chunk of tokens at a time. Padding tokens are skipped.

A chunk's logits are overwritten with their own gradient, which is used at once. The gradients are therefore computed
during forward, and backward only scales them by the upstream gradient. That takes 2 matmuls with a frozen head and 3
with a trained one, the same as without chunks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from weighbridge.engine.kernels.common.chunks import split
from weighbridge.engine.kernels.common.dry_run import first_if_dry_run
from weighbridge.engine.kernels.common.precision import Precision
from weighbridge.engine.kernels.common.random_state import RandomState
from weighbridge.engine.kernels.introspection.projections import Projection

from . import backends, linear
from .guards import refuse_second_order
from .targets import Targets


@dataclass(frozen=True, slots=True)
class FusedLoss:
    """The loss of one batch of targets under an output layer, `head`, computed without holding all the logits."""

    head: Projection
    targets: Targets
    precision: Precision

    @property
    def backend(self) -> backends.Backend:
        return backends.choose(self.head.weight.device, self.precision.work_dtype)

    def working_bytes(self, chunk_tokens: int) -> int:
        """Return the memory that a pass needs at this chunk size, besides its inputs and results."""
        (classes, hidden), precision = self.head.shape, self.precision
        buffer_bytes: int = chunk_tokens * (classes + hidden) * precision.work_dtype.itemsize
        gathered_bytes = chunk_tokens * hidden * precision.sum_dtype.itemsize
        elementwise_bytes = self.backend.loss_scratch_bytes(chunk_tokens, classes, precision, self.targets.objective)
        # Each token has a target, a position and a padding flag (17 bytes), and about a dozen intermediate values.
        row_bytes = (len(self.targets.flat) + chunk_tokens) * (17 + 12 * precision.sum_dtype.itemsize)
        head_bytes = linear.working_bytes([self.head], precision, chunk_tokens, max(elementwise_bytes, gathered_bytes))
        return buffer_bytes + row_bytes + head_bytes

    def __call__(self, x: Tensor, chunk_tokens: int) -> tuple[Tensor, Tensor]:
        """Return the loss and the nll for the hidden states `x`, of shape [tokens, hidden]."""
        arguments = (self, chunk_tokens, torch.is_grad_enabled(), x, *self.head.tensors)
        loss, nll = _FusedLossFunction.apply(*arguments)  # type: ignore[no-untyped-call]
        return loss, nll

    def run(
        self, x: Tensor, coefficients: Tensor | None, needs_grad: Sequence[bool], chunk_tokens: int
    ) -> tuple[Tensor, list[Tensor | None]]:
        """Loop over the chunks, and return each token's loss and nll, as [2, tokens], and a list of gradients.

        The list has the gradient of `x`, then those of `head.tensors`, summed over the chunks and not yet cast to the
        tensors' dtypes. `needs_grad` says which to compute. Any gradient needs `coefficients`, from
        `Targets.grad_coefficients`.
        """
        targets, (classes, hidden) = self.targets, self.head.shape
        matmuls, (head,) = linear.prepare([self.head], self.precision, needs_grad[1:], chunk_tokens)
        terms = x.new_zeros(2, len(x), dtype=self.precision.sum_dtype)
        grad_x = x.new_zeros(x.shape) if needs_grad and needs_grad[0] else None
        logits_buffer, hidden_buffer = matmuls.buffer(chunk_tokens, classes), matmuls.buffer(chunk_tokens, hidden)
        for chunk in first_if_dry_run(split(len(targets.rows), chunk_tokens)):
            rows = targets.rows[chunk]
            logits, x_chunk = logits_buffer[: len(rows)], hidden_buffer[: len(rows)].copy_(x[rows])
            head.draw_dropout_masks(len(rows))
            head.forward(x_chunk, logits)
            chunk_coefficients = None if coefficients is None else coefficients[:, rows]
            terms[:, rows] = self.backend.cross_entropy(
                logits, targets.flat[rows], targets.objective, chunk_coefficients, logits
            )
            head.add_grads(logits, x_chunk)
            if grad_x is not None:
                head.backward(logits, x_chunk)  # The hidden states' buffer now holds their gradient.
                grad_x[rows] = x_chunk.to(x.dtype)
        return targets.objective.losses(terms, classes), [grad_x, *head.grad_sums]

    def can_compute_grads_in_forward(self, needs_grad: Sequence[bool]) -> bool:
        """Return whether the gradients can be computed during forward, and merely scaled in backward.

        They cannot in float16, where they underflow without GradScaler's factor. Nor can they for a trained head with
        reduction="none", since each token's upstream gradient is needed before the tokens are summed.
        """
        can_scale_afterwards = self.targets.objective.reduction != "none" or not any(needs_grad[1:])
        return any(needs_grad) and can_scale_afterwards and self.precision.dtype != torch.float16


class _FusedLossFunction(torch.autograd.Function):
    """The autograd function of `FusedLoss`."""

    @staticmethod
    def forward(
        ctx: Any, fused: FusedLoss, chunk_tokens: int, grad_enabled: bool, x: Tensor, *tensors: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        ctx.fused, ctx.chunk_tokens, ctx.random = fused, chunk_tokens, RandomState(x.device)
        ctx.save_for_backward(x, *tensors)
        ctx.set_materialize_grads(False)
        needs_grad, coefficients = ctx.needs_input_grad[3:], None
        if grad_enabled and fused.can_compute_grads_in_forward(needs_grad):
            coefficients = fused.targets.grad_coefficients(
                x.new_ones((), dtype=fused.precision.sum_dtype), None, fused.head.shape[0]
            )
        with torch.autocast(x.device.type, enabled=False):
            losses, grads = fused.run(x, coefficients, () if coefficients is None else needs_grad, chunk_tokens)
        ctx.forward_grads = None if coefficients is None else grads
        return fused.targets.reduce(losses)

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor | None, grad_nll: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_second_order()
        fused, (x, *tensors) = ctx.fused, ctx.saved_tensors
        # These gradients are scaled in place, so a second backward must recompute them.
        grads, ctx.forward_grads = ctx.forward_grads, None
        if grad_loss is None and grad_nll is None:
            return (None,) * len(ctx.needs_input_grad)
        if grads is not None and grad_loss is not None and grad_nll is None:
            _scale_grads(grads, grad_loss.flatten().expand(len(x)), ctx.chunk_tokens)
        else:
            del grads
            coefficients = fused.targets.grad_coefficients(grad_loss, grad_nll, fused.head.shape[0])
            fused = replace(fused, head=fused.head.with_tensors(iter(tensors)))
            with torch.autocast(x.device.type, enabled=False), ctx.random.replayed():
                _, grads = fused.run(x, coefficients, ctx.needs_input_grad[3:], ctx.chunk_tokens)
        linear.round_sums(grads, [x, *tensors])
        return None, None, None, *grads


def _scale_grads(grads: list[Tensor | None], upstream: Tensor, chunk_tokens: int) -> None:
    """Multiply the gradients that forward computed by the upstream gradient, in place."""
    grad_x, *sums = grads
    if grad_x is not None:
        # In chunks, because the CPU makes float32 copies of the operands of this multiplication.
        for rows in first_if_dry_run(split(len(grad_x), chunk_tokens)):
            grad_x[rows].mul_(upstream[rows, None])
    for total in sums:
        if total is not None and len(upstream):
            total.mul_(upstream[0])
