"""Label-smoothed cross-entropy, on logits or straight from hidden states."""

from typing import Any

import torch
from torch import Tensor

from weighbridge.engine.kernels.common.chunks import ChunkPolicy, ChunkTokens, auto_loss_tokens
from weighbridge.engine.kernels.common.precision import Precision
from weighbridge.engine.kernels.introspection.projections import Projection

from . import backends
from .fused_loss import FusedLoss
from .guards import refuse_second_order
from .objective import Objective, Reduction, Smoothing
from .targets import Targets


def cross_entropy(
    logits: Tensor,
    targets: Tensor,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    smoothing: Smoothing = "torch",
    reduction: Reduction = "mean",
    *,
    logit_scale: float = 1.0,
    softcap: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy loss and the unsmoothed nll, both differentiable and in float32 at least.

    The logits are neither modified nor copied to float32 as a whole.

    Args:
        logits: [..., classes].
        targets: [...], class indices. Those equal to `ignore_index` give no loss and no gradient.
        smoothing: "torch" spreads `label_smoothing` over all classes, and "fairseq" over all but the target.
        reduction: "mean" is over the targets that are not ignored, and is zero if there are none.
        logit_scale: A factor that the logits are multiplied by.
        softcap: If given, the scaled logits become softcap · tanh(logits / softcap).
    """
    if torch.compiler.is_compiling():
        arguments = (logits, targets, ignore_index, label_smoothing, smoothing, reduction)
        return torch.compiler.disable(cross_entropy)(*arguments, logit_scale=logit_scale, softcap=softcap)  # type: ignore[no-any-return]
    objective = Objective(ignore_index, label_smoothing, smoothing, reduction, logit_scale, softcap)
    validated = Targets.validate(targets, logits, logits.shape[-1], objective)
    loss, nll = _CrossEntropyFunction.apply(logits.reshape(-1, logits.shape[-1]), validated)  # type: ignore[no-untyped-call]
    return loss, nll


def linear_cross_entropy(
    hidden: Tensor,
    weight: Tensor,
    targets: Tensor,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    smoothing: Smoothing = "torch",
    reduction: Reduction = "mean",
    *,
    bias: Tensor | None = None,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    chunk_tokens: ChunkTokens = None,
    budget_bytes: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Return `cross_entropy` of `hidden @ weight.T + bias`, holding the logits of only one chunk of tokens at a time.

    `hidden` is [..., width] and `weight` [classes, width]. `chunk_tokens` and `budget_bytes` are as for `tile_mlp`.
    """
    if (
        weight.dim() != 2
        or hidden.shape[-1:] != weight.shape[1:]
        or (bias is not None and bias.shape != weight.shape[:1])
    ):
        shapes = ", ".join(str(list(tensor.shape)) for tensor in (hidden, weight, bias) if tensor is not None)
        raise ValueError(f"hidden, weight and bias must be [..., width], [classes, width] and [classes], not {shapes}.")
    objective = Objective(ignore_index, label_smoothing, smoothing, reduction, logit_scale, softcap)
    return head_loss(hidden, Projection(weight, bias), targets, objective, ChunkPolicy(chunk_tokens, budget_bytes))


def head_loss(
    hidden: Tensor, head: Projection, targets: Tensor, objective: Objective, policy: ChunkPolicy
) -> tuple[Tensor, Tensor]:
    """Return the loss and the nll, as `linear_cross_entropy` does, for a head that may be 4-bit or have LoRA."""
    if torch.compiler.is_compiling():
        return torch.compiler.disable(head_loss)(hidden, head, targets, objective, policy)  # type: ignore[no-any-return]
    classes, width = head.shape
    dtype = head.matmul_dtype(hidden) if head.four_bit else torch.promote_types(hidden.dtype, head.weight_dtype)
    precision = Precision.choose(dtype, hidden.device.type)
    fused = FusedLoss(head, Targets.validate(targets, hidden, classes, objective), precision)
    auto = auto_loss_tokens(classes * width, precision.work_dtype, precision.device_type)
    chunk_tokens = policy.choose(len(fused.targets.rows), hidden=width, auto=auto, working_bytes=fused.working_bytes)
    return fused(hidden.reshape(-1, width), chunk_tokens)


class _CrossEntropyFunction(torch.autograd.Function):
    """The autograd function of `cross_entropy`, for logits that already exist."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        ctx.targets = targets
        ctx.save_for_backward(logits)
        backend = backends.choose(logits.device, logits.dtype)
        terms = backend.cross_entropy(logits, targets.flat, targets.objective, None, None)
        return targets.reduce(targets.objective.losses(terms, logits.shape[1]))

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor, grad_nll: Tensor) -> tuple[Tensor, None]:
        refuse_second_order()
        targets, (logits,) = ctx.targets, ctx.saved_tensors
        grad, coefficients = (
            logits.new_empty(logits.shape),
            targets.grad_coefficients(grad_loss, grad_nll, logits.shape[1]),
        )
        backends.choose(logits.device, logits.dtype).cross_entropy(
            logits, targets.flat, targets.objective, coefficients, grad
        )
        return grad.index_fill_(0, targets.is_padding.nonzero()[:, 0], 0), None
