"""The elementwise steps in plain torch. They work on a block of rows at a time, which on a CPU stays in the cache."""

from collections.abc import Iterator

import torch
from torch import Tensor

from weighbridge.engine.kernels.common import mps_workaround
from weighbridge.engine.kernels.common.activations import Activation
from weighbridge.engine.kernels.common.chunks import split
from weighbridge.engine.kernels.common.dry_run import first_if_dry_run
from weighbridge.engine.kernels.common.precision import Precision

from .objective import Objective

_CPU_BLOCK_ELEMENTS, _GPU_BLOCK_ELEMENTS = 1 << 18, 1 << 24
_MIN_CPU_ROWS = 16  # Softmax divides its work by rows, so fewer rows would leave threads idle.


def _block_rows(width: int, device_type: str) -> int:
    if device_type == "cpu":
        return max(_CPU_BLOCK_ELEMENTS // width, _MIN_CPU_ROWS)
    return max(_GPU_BLOCK_ELEMENTS // width, 1)


def _blocks(tensor: Tensor) -> Iterator[slice]:
    return split(len(tensor), _block_rows(tensor.shape[1], tensor.device.type))


def _scratch(count: int, like: Tensor, dtype: torch.dtype) -> list[Tensor]:
    """Allocate buffers of one block each. They are separate, so that none has a storage offset."""
    rows = min(len(like), _block_rows(like.shape[1], like.device.type))
    return [like.new_empty(rows, like.shape[1], dtype=dtype) for _ in range(count)]


def _block_elements(tokens: int, width: int, precision: Precision) -> int:
    return min(tokens, _block_rows(width, precision.device_type)) * width


def gate_forward(g: Tensor, u: Tensor, activation: Activation) -> None:
    """Overwrite `g` with act(g) · u."""
    for rows in first_if_dry_run(_blocks(g)):
        activation.forward(g[rows], out=g[rows])
        g[rows].mul_(u[rows])


def gate_backward(g: Tensor, u: Tensor, grad: Tensor, activation: Activation) -> None:
    """Backpropagate through h = act(g) · u in place, given `grad`, the gradient of h.

    Afterwards `g` holds the gradient of g, `grad` holds the gradient of u, and `u` holds h.
    """
    scratch = _scratch(2, g, g.dtype)
    for rows in first_if_dry_run(_blocks(g)):
        a, grad_a = (buffer[: rows.stop - rows.start] for buffer in scratch)
        activation.forward(g[rows], out=a)
        activation.backward(torch.mul(grad[rows], u[rows], out=grad_a), g[rows], out=g[rows])
        grad[rows].mul_(a)
        u[rows].mul_(a)


def gate_scratch_bytes(tokens: int, width: int, precision: Precision) -> int:
    """Return the scratch memory that `gate_backward` allocates."""
    return 2 * _block_elements(tokens, width, precision) * precision.work_dtype.itemsize


def cross_entropy(
    logits: Tensor, targets: Tensor, objective: Objective, coefficients: Tensor | None, grad: Tensor | None
) -> Tensor:
    """Return each row's −log p[target] and Σ −log p, as [2, rows]. The second is computed only for label smoothing.

    Given `coefficients` (a, b and c for each row), also write the logits' gradient to `grad`, which may be `logits`
    itself. That gradient is a · p − b − c · onehot(target), backpropagated through any scaling and soft-capping.
    """
    sum_dtype = torch.promote_types(logits.dtype, torch.float32)
    losses = logits.new_zeros(2, len(logits), dtype=sum_dtype)
    in_place = (
        grad is logits and logits.dtype == sum_dtype and logits.device.type not in mps_workaround.AFFECTED_DEVICE_TYPES
    )
    scratch = _scratch((not in_place) + bool(objective.softcap), logits, sum_dtype)
    for rows in first_if_dry_run(_blocks(logits)):
        spare = [buffer[: rows.stop - rows.start] for buffer in scratch]
        z, target = logits[rows] if in_place else spare.pop().copy_(logits[rows]), targets[rows, None]
        if objective.softcap:
            tanh = torch.tanh(z.mul_(objective.logit_scale / objective.softcap), out=spare.pop())
            torch.mul(tanh, objective.softcap, out=z)
        elif objective.logit_scale != 1:
            z.mul_(objective.logit_scale)
        z_max, z_target = z.amax(1), z.gather(1, target)[:, 0]
        z_sum = z.sum(1) if objective.label_smoothing else None
        # log Σ exp(z − z_max) equals −log of the largest p, which cannot underflow. That saves a second `exp` pass.
        log_sum = torch.softmax(z, 1, out=z).amax(1).log_().neg_()
        losses[0, rows] = z_max - z_target + log_sum
        if z_sum is not None:
            losses[1, rows] = z.shape[1] * (z_max + log_sum) - z_sum
        if coefficients is None or grad is None:
            continue
        a, b, c = coefficients[:, rows, None] * objective.logit_scale
        z.mul_(a).scatter_add_(1, target, -c)
        if objective.label_smoothing:
            z.sub_(b)
        if objective.softcap:
            z.addcmul_(z, tanh.square_(), value=-1)
        if not in_place:
            grad[rows] = z
    return losses


def loss_scratch_bytes(tokens: int, width: int, precision: Precision, objective: Objective) -> int:
    """Return the scratch memory that `cross_entropy` allocates when it overwrites the logits with their gradient."""
    copies = (
        precision.work_dtype != precision.sum_dtype or precision.device_type in mps_workaround.AFFECTED_DEVICE_TYPES
    )
    blocks = copies + bool(objective.softcap)
    return blocks * _block_elements(tokens, width, precision) * precision.sum_dtype.itemsize
