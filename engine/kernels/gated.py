"""down(act(gate(x)) · up(x)), a chunk at a time, with a backward written by hand.

Only `x` is saved. Backward recomputes `gate` and `up` but never `down`: 11 products with trained weights and 8 with
frozen ones, where running autograd on each chunk takes 12 and 9.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .activations import Activation
from .chunks import WorkingSet, split
from .products import Precision, Products


@dataclass(frozen=True, slots=True)
class Plan:
    activation: Activation
    precision: Precision
    chunk_tokens: int


def working_set(
    hidden: int, intermediate: int, precision: Precision, *, weight_dtype: torch.dtype, trained_elements: int
) -> WorkingSet:
    """That of backward, which is the larger. It leaves out the output and the gradients that are returned."""
    work_bytes, weight_elements = precision.work.itemsize, hidden * intermediate
    fixed_bytes = 0
    if precision.needs_tile(trained=trained_elements > 0):
        fixed_bytes += precision.tile_elements(weight_elements) * work_bytes
    if weight_dtype != precision.work and not precision.widened:  # Autocast's copies of the three weights.
        fixed_bytes += 3 * weight_elements * work_bytes
    if weight_dtype != precision.sums:  # Otherwise the sums are themselves the gradients.
        fixed_bytes += trained_elements * precision.sums.itemsize
    return WorkingSet(fixed_bytes, (4 * intermediate + 2 * hidden) * work_bytes)


class _Linear:
    """One projection during one pass, with the running sums of its gradients."""

    def __init__(self, products: Products, weight: Tensor, bias: Tensor | None, trained: tuple[bool, ...]) -> None:
        self._products = products
        self._weight = products.operand(weight)
        self._bias = None if bias is None else bias.to(products.precision.work)
        self.sums = [
            torch.zeros(parameter.shape, dtype=products.precision.sums, device=weight.device)
            if parameter is not None and wanted
            else None
            for parameter, wanted in zip((weight, bias), trained, strict=True)
        ]

    def forward(self, x: Tensor, out: Tensor) -> None:
        self._products.forward(x, self._weight, out)
        if self._bias is not None:
            out.add_(self._bias)

    def backward(self, grad: Tensor, out: Tensor, *, add: bool = False) -> None:
        self._products.backward(grad, self._weight, out, add=add)

    def add_grads(self, grad: Tensor, x: Tensor) -> None:
        weight_sum, bias_sum = self.sums
        if weight_sum is not None:
            self._products.add_weight_grad(grad, x, weight_sum)
        if bias_sum is not None:
            self._products.add_bias_grad(grad, bias_sum)


def _linears(products: Products, parameters: tuple[Any, ...], trained: tuple[bool, ...]) -> list[_Linear]:
    return [_Linear(products, parameters[i], parameters[i + 1], trained[i : i + 2]) for i in (0, 2, 4)]


def _forward(plan: Plan, x: Tensor, parameters: tuple[Any, ...]) -> Tensor:
    (tokens, hidden), intermediate = x.shape, parameters[0].shape[0]
    products = Products(plan.precision, x.device, hidden * intermediate, trained=False)
    gate, up, down = _linears(products, parameters, (False,) * 6)
    y = torch.empty(tokens, hidden, dtype=plan.precision.io, device=x.device)
    wide, narrow = products.buffer(2, plan.chunk_tokens, intermediate), products.buffer(plan.chunk_tokens, hidden)
    for rows in split(tokens, plan.chunk_tokens):
        count = rows.stop - rows.start
        (g, u), edge = wide[:, :count], narrow[:count].copy_(x[rows])
        gate.forward(edge, g)
        up.forward(edge, u)
        plan.activation.forward(g, out=g)
        down.forward(g.mul_(u), edge)
        y[rows] = edge
    return y


def _backward(
    plan: Plan, x: Tensor, grad_y: Tensor, parameters: tuple[Any, ...], wanted: tuple[bool, ...]
) -> list[Tensor | None]:
    """The gradient of `x`, then the unrounded sums for the parameters."""
    (tokens, hidden), intermediate = x.shape, parameters[0].shape[0]
    products = Products(plan.precision, x.device, hidden * intermediate, trained=any(wanted[1:]))
    gate, up, down = _linears(products, parameters, wanted[1:])
    grad_x = torch.empty(x.shape, dtype=x.dtype, device=x.device) if wanted[0] else None
    # 4 · intermediate + 2 · hidden elements a token, as `working_set` says.
    wide, narrow = products.buffer(4, plan.chunk_tokens, intermediate), products.buffer(2, plan.chunk_tokens, hidden)
    for rows in split(tokens, plan.chunk_tokens):
        count = rows.stop - rows.start
        g, u, a, h = wide[:, :count]
        x_chunk, grad = narrow[0, :count].copy_(x[rows]), narrow[1, :count].copy_(grad_y[rows])
        gate.forward(x_chunk, g)
        up.forward(x_chunk, u)
        plan.activation.forward(g, out=a)
        if any(wanted[5:]):
            down.add_grads(grad, torch.mul(a, u, out=h))
        down.backward(grad, h)
        grad_u = a.mul_(h)
        plan.activation.backward(u.mul_(h), g, out=g)
        gate.add_grads(g, x_chunk)
        up.add_grads(grad_u, x_chunk)
        if grad_x is not None:
            gate.backward(g, grad)
            up.backward(grad_u, grad, add=True)
            grad_x[rows] = grad
    return [grad_x, *gate.sums, *up.sums, *down.sums]


class TiledGatedMlp(torch.autograd.Function):
    """Takes the plan, `x` as [tokens, hidden], and the weight and bias of gate, up and down."""

    @staticmethod
    def forward(ctx: Any, plan: Plan, x: Tensor, *parameters: Tensor | None) -> Tensor:
        ctx.plan = plan
        ctx.save_for_backward(x, *parameters)
        with torch.autocast(x.device.type, enabled=False):
            return _forward(plan, x, parameters)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        x, *parameters = ctx.saved_tensors
        with torch.autocast(x.device.type, enabled=False):
            grads = _backward(ctx.plan, x, grad_y, tuple(parameters), ctx.needs_input_grad[1:])
        # Each sum is rounded and let go before the next, now that the chunk buffers are free.
        for index, parameter in enumerate(parameters, start=1):
            if (total := grads[index]) is not None:
                grads[index] = total.to(parameter.dtype)
        return None, *grads
