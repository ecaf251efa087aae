"""The elementwise steps as Triton kernels, with the same functions as `torch_ops`.

Each reads its operands once, computes in float32, and writes in place. Offsets are 64-bit, because 16k tokens with a
vocabulary of 152k already have more than 2³¹ logits.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from weighbridge.engine.kernels.common.activations import Activation
from weighbridge.engine.kernels.common.precision import Precision

from .objective import Objective

GATE_BLOCK = 2048
LOSS_BLOCK, LOSS_WARPS = 8192, 16


@triton.jit
def _activation(x: tl.tensor, KIND: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return the activation of `x` and its derivative. Each supported activation has the form x · s(x)."""
    if KIND == "none":
        s = 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)
        ds = 0.3989422804014327 * tl.exp(-0.5 * x * x)
    elif KIND == "tanh":  # (1 + tanh y) / 2 is sigmoid 2y.
        s = tl.sigmoid(1.5957691216057308 * x * (1 + 0.044715 * x * x))
        ds = s * (1 - s) * 1.5957691216057308 * (1 + 0.134145 * x * x)
    else:
        s = tl.sigmoid(x)
        ds = s * (1 - s)
    return x * s, s + x * ds


@triton.jit
def gate_forward_kernel(
    g_ptr: tl.tensor, u_ptr: tl.tensor, count: tl.tensor, KIND: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < count
    a, _ = _activation(tl.load(g_ptr + offsets, mask, 0.0).to(tl.float32), KIND)
    tl.store(g_ptr + offsets, a * tl.load(u_ptr + offsets, mask, 0.0).to(tl.float32), mask)


@triton.jit
def gate_backward_kernel(
    g_ptr: tl.tensor, u_ptr: tl.tensor, grad_ptr: tl.tensor, count: tl.tensor, KIND: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < count
    a, slope = _activation(tl.load(g_ptr + offsets, mask, 0.0).to(tl.float32), KIND)
    u = tl.load(u_ptr + offsets, mask, 0.0).to(tl.float32)
    grad = tl.load(grad_ptr + offsets, mask, 0.0).to(tl.float32)
    tl.store(g_ptr + offsets, grad * u * slope, mask)
    tl.store(grad_ptr + offsets, grad * a, mask)
    tl.store(u_ptr + offsets, a * u, mask)


@triton.jit
def _scale_and_cap(raw: tl.tensor, scale: tl.tensor, cap: tl.tensor, CAPPED: tl.constexpr) -> tl.tensor:
    """Return the logits in float32, scaled and, if `CAPPED`, soft-capped."""
    z = raw.to(tl.float32) * scale
    if CAPPED:
        z = cap * (2 * tl.sigmoid(2 * z / cap) - 1)
    return z


@triton.jit
def cross_entropy_kernel(
    logits_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    targets_ptr: tl.tensor,
    coefficients_ptr: tl.tensor,
    losses_ptr: tl.tensor,
    logits_stride: tl.tensor,
    scale: tl.tensor,
    cap: tl.tensor,
    CLASSES: tl.constexpr,
    CAPPED: tl.constexpr,
    WITH_GRAD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Compute one row's loss terms with an online softmax and then, if `WITH_GRAD`, its gradient."""
    row, rows = tl.program_id(0).to(tl.int64), tl.num_programs(0).to(tl.int64)
    logits_ptr += row * logits_stride
    target = tl.load(targets_ptr + row)
    z_target = _scale_and_cap(tl.load(logits_ptr + target), scale, cap, CAPPED)

    # The running maximum starts finite, so that a block in which every logit is −Inf does not produce NaN.
    z_max, exp_sum, z_sum = -3.0e38, 0.0, 0.0
    for start in range(0, CLASSES, BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        z = _scale_and_cap(tl.load(logits_ptr + offsets, offsets < CLASSES, 0.0), scale, cap, CAPPED)
        z_sum += tl.sum(tl.where(offsets < CLASSES, z, 0.0))
        z = tl.where(offsets < CLASSES, z, float("-inf"))
        new_max = tl.maximum(z_max, tl.max(z))
        exp_sum = exp_sum * tl.exp(z_max - new_max) + tl.sum(tl.exp(z - new_max))
        z_max = new_max
    log_sum = tl.log(exp_sum)
    tl.store(losses_ptr + row, z_max - z_target + log_sum)
    tl.store(losses_ptr + rows + row, CLASSES * (z_max + log_sum) - z_sum)

    if WITH_GRAD:
        a = tl.load(coefficients_ptr + row)
        b = tl.load(coefficients_ptr + rows + row)
        c = tl.load(coefficients_ptr + 2 * rows + row)
        grad_ptr += row * CLASSES
        tl.debug_barrier()  # Every thread has read the target's logit before any overwrites it.
        for start in range(0, CLASSES, BLOCK):
            offsets = start + tl.arange(0, BLOCK)
            z = _scale_and_cap(tl.load(logits_ptr + offsets, offsets < CLASSES, 0.0), scale, cap, CAPPED)
            grad = (a * tl.exp(z - z_max - log_sum) - b - tl.where(offsets == target, c, 0.0)) * scale
            if CAPPED:
                grad *= 1 - (z / cap) * (z / cap)
            tl.store(grad_ptr + offsets, grad, offsets < CLASSES)


def _on_device_of(tensor: Tensor) -> AbstractContextManager[Any]:
    """Make the tensor's GPU the current device, since Triton launches there wherever the tensors are."""
    return torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext()


def _launch_gate(kernel: Any, activation: Activation, *tensors: Tensor) -> None:
    count = tensors[0].numel()
    with _on_device_of(tensors[0]):
        kernel[(triton.cdiv(count, GATE_BLOCK),)](*tensors, count, activation.approximate or "silu", GATE_BLOCK)


def gate_forward(g: Tensor, u: Tensor, activation: Activation) -> None:
    _launch_gate(gate_forward_kernel, activation, g, u)


def gate_backward(g: Tensor, u: Tensor, grad: Tensor, activation: Activation) -> None:
    _launch_gate(gate_backward_kernel, activation, g, u, grad)


def gate_scratch_bytes(tokens: int, width: int, precision: Precision) -> int:
    return 0


def cross_entropy(
    logits: Tensor, targets: Tensor, objective: Objective, coefficients: Tensor | None, grad: Tensor | None
) -> Tensor:
    rows, classes = logits.shape
    logits = logits if logits.stride(1) == 1 else logits.contiguous()
    losses = logits.new_empty(2, rows, dtype=torch.float32)
    with _on_device_of(logits):
        cross_entropy_kernel[(rows,)](
            logits,
            logits if grad is None else grad,
            targets.contiguous(),
            losses if coefficients is None else coefficients.contiguous(),
            losses,
            logits.stride(0),
            float(objective.logit_scale),
            float(objective.softcap or 1),
            CLASSES=classes,
            CAPPED=objective.softcap is not None,
            WITH_GRAD=coefficients is not None,
            BLOCK=min(LOSS_BLOCK, triton.next_power_of_2(classes)),
            num_warps=LOSS_WARPS,
        )
    return losses


def loss_scratch_bytes(tokens: int, width: int, precision: Precision, objective: Objective) -> int:
    return 0
