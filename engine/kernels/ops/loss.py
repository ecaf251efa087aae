"""Label-smoothed cross-entropy, on logits or straight from hidden states."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from weighbridge.engine.kernels.common.chunks import ChunkPolicy, ChunkTokens, auto_loss_tokens
from weighbridge.engine.kernels.common.precision import Precision
from weighbridge.engine.kernels.modules.projections import Projection

from . import backends
from .fused_loss import FusedLoss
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
    """The loss and the unsmoothed nll, both differentiable and in float32 at least.

    It makes no float32 copy of the logits, and leaves them as they are.

    Args:
        logits: [..., classes].
        targets: [...], class indices. Those equal to `ignore_index` give no loss and no gradient.
        smoothing: "torch" shares `label_smoothing` among all classes, and "fairseq" among the wrong ones.
        reduction: "mean" is over the targets that are not ignored, and is zero if there are none.
        logit_scale: Multiplies the logits first.
        softcap: Then they become softcap · tanh(logits / softcap).
    """
    if torch.compiler.is_compiling():
        arguments = (logits, targets, ignore_index, label_smoothing, smoothing, reduction)
        return torch.compiler.disable(cross_entropy)(*arguments, logit_scale=logit_scale, softcap=softcap)  # type: ignore[no-any-return]
    objective = Objective(ignore_index, label_smoothing, smoothing, reduction, logit_scale, softcap)
    checked = Targets.check(targets, logits, logits.shape[-1], objective)
    loss, nll = _OnLogits.apply(logits.reshape(-1, logits.shape[-1]), checked)  # type: ignore[no-untyped-call]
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
    """`cross_entropy` of `hidden @ weight.T + bias`, holding the logits of one chunk of tokens at a time.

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
    if torch.compiler.is_compiling():
        return torch.compiler.disable(head_loss)(hidden, head, targets, objective, policy)  # type: ignore[no-any-return]
    classes, width = head.shape
    dtype = head.product_dtype(hidden) if head.four_bit else torch.promote_types(hidden.dtype, head.weight_dtype)
    precision = Precision.choose(dtype, hidden.device.type)
    fused = FusedLoss(head, Targets.check(targets, hidden, classes, objective), precision)
    auto = auto_loss_tokens(classes * width, precision.work, precision.device_type)
    chunk_tokens = policy.choose(len(fused.targets.rows), hidden=width, auto=auto, working_bytes=fused.working_bytes)
    return fused(hidden.reshape(-1, width), chunk_tokens)


class _OnLogits(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        ctx.targets = targets
        ctx.save_for_backward(logits)
        backend = backends.choose(logits.device, logits.dtype)
        parts = backend.cross_entropy(logits, targets.flat, targets.objective, None, None)
        return targets.reduce(targets.objective.losses(parts, logits.shape[1]))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_loss: Tensor, grad_nll: Tensor) -> tuple[Tensor, None]:
        targets, (logits,) = ctx.targets, ctx.saved_tensors
        grad, weights = logits.new_empty(logits.shape), targets.weights(grad_loss, grad_nll, logits.shape[1])
        backends.choose(logits.device, logits.dtype).cross_entropy(
            logits, targets.flat, targets.objective, weights, grad
        )
        return grad.index_fill_(0, targets.is_padding.nonzero()[:, 0], 0), None
