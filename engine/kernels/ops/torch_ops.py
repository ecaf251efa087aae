"""The elementwise steps in plain torch. On the CPU they take a few rows at a time, which stay in the cache."""

import torch
from torch import Tensor

from weighbridge.engine.kernels.common import offsets
from weighbridge.engine.kernels.common.activations import Activation
from weighbridge.engine.kernels.common.chunks import split
from weighbridge.engine.kernels.common.precision import Precision

from .objective import Objective

_CPU_BLOCK_ELEMENTS, _GPU_BLOCK_ELEMENTS = 1 << 18, 1 << 24
_LEAST_CPU_ROWS = 16  # A softmax gives each thread whole rows.


def _block_rows(width: int, device_type: str) -> int:
    if device_type == "cpu":
        return max(_CPU_BLOCK_ELEMENTS // width, _LEAST_CPU_ROWS)
    return max(_GPU_BLOCK_ELEMENTS // width, 1)


def _blocks(tensor: Tensor) -> list[slice]:
    return split(len(tensor), _block_rows(tensor.shape[1], tensor.device.type))


def _scratch(count: int, like: Tensor, dtype: torch.dtype) -> list[Tensor]:
    """Allocate buffers of one block each. They are separate, so that none has a storage offset."""
    rows = min(len(like), _block_rows(like.shape[1], like.device.type))
    return [like.new_empty(rows, like.shape[1], dtype=dtype) for _ in range(count)]


def _block_elements(tokens: int, width: int, precision: Precision) -> int:
    return min(tokens, _block_rows(width, precision.device_type)) * width


def gate_forward(g: Tensor, u: Tensor, activation: Activation) -> None:
    """g = act(g) · u"""
    for rows in _blocks(g):
        activation.forward(g[rows], out=g[rows])
        g[rows].mul_(u[rows])


def gate_backward(g: Tensor, u: Tensor, grad: Tensor, activation: Activation) -> None:
    """From the gradient of h = act(g) · u, in place: `g` becomes its own gradient, `grad` that of u, and `u` h."""
    scratch = _scratch(2, g, g.dtype)
    for rows in _blocks(g):
        a, grad_a = (buffer[: rows.stop - rows.start] for buffer in scratch)
        activation.forward(g[rows], out=a)
        activation.backward(torch.mul(grad[rows], u[rows], out=grad_a), g[rows], out=g[rows])
        grad[rows].mul_(a)
        u[rows].mul_(a)


def gate_scratch_bytes(tokens: int, width: int, precision: Precision) -> int:
    return 2 * _block_elements(tokens, width, precision) * precision.work.itemsize


def cross_entropy(
    logits: Tensor, targets: Tensor, objective: Objective, weights: Tensor | None, grad: Tensor | None
) -> Tensor:
    """Each row's −log p[target] and Σ −log p, as [2, rows]; the second only under label smoothing.

    With `weights` (a, b, c for each row), writes a · p − b − c · onehot, carried back through any scaling and capping,
    to `grad`. That may be `logits` itself.
    """
    wide = torch.promote_types(logits.dtype, torch.float32)
    losses = logits.new_zeros(2, len(logits), dtype=wide)
    in_place = grad is logits and logits.dtype == wide and logits.device.type not in offsets.AFFECTED_DEVICE_TYPES
    scratch = _scratch((not in_place) + bool(objective.softcap), logits, wide)
    for rows in _blocks(logits):
        spare = [buffer[: rows.stop - rows.start] for buffer in scratch]
        z, chosen = logits[rows] if in_place else spare.pop().copy_(logits[rows]), targets[rows, None]
        if objective.softcap:
            tanh = torch.tanh(z.mul_(objective.logit_scale / objective.softcap), out=spare.pop())
            torch.mul(tanh, objective.softcap, out=z)
        elif objective.logit_scale != 1:
            z.mul_(objective.logit_scale)
        top, z_chosen = z.amax(1), z.gather(1, chosen)[:, 0]
        z_sum = z.sum(1) if objective.label_smoothing else None
        # log Σ exp(z − top) is read off the largest p, which cannot underflow. That saves a second pass of `exp`.
        log_sum = torch.softmax(z, 1, out=z).amax(1).log_().neg_()
        losses[0, rows] = top - z_chosen + log_sum
        if z_sum is not None:
            losses[1, rows] = z.shape[1] * (top + log_sum) - z_sum
        if weights is None or grad is None:
            continue
        a, b, c = weights[:, rows, None] * objective.logit_scale
        z.mul_(a).scatter_add_(1, chosen, -c)
        if objective.label_smoothing:
            z.sub_(b)
        if objective.softcap:
            z.addcmul_(z, tanh.square_(), value=-1)
        if not in_place:
            grad[rows] = z
    return losses


def loss_scratch_bytes(tokens: int, width: int, precision: Precision, objective: Objective) -> int:
    """For logits that are overwritten with their gradient."""
    copies = precision.work != precision.sums or precision.device_type in offsets.AFFECTED_DEVICE_TYPES
    blocks = copies + bool(objective.softcap)
    return blocks * _block_elements(tokens, width, precision) * precision.sums.itemsize
