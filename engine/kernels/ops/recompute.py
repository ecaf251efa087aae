"""Tiles any token-wise module by recomputation: forward saves only the input, and backward reruns each chunk."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from weighbridge.engine.kernels.common.chunks import split
from weighbridge.engine.kernels.common.dry_run import first_if_dry_run
from weighbridge.engine.kernels.common.precision import autocast_dtype
from weighbridge.engine.kernels.common.random_state import RandomState
from weighbridge.engine.kernels.introspection.snapshot import ModuleSnapshot
from weighbridge.engine.kernels.introspection.tokenwise import CannotTile, Forward, as_sequence

from .linear import round_sums


@dataclass(frozen=True, slots=True)
class _Call:
    """The state that backward needs in order to repeat a forward call exactly."""

    forward: Forward
    snapshot: ModuleSnapshot
    random: RandomState
    autocast: torch.dtype | None
    parameter_ids: list[int]
    chunk_tokens: int
    grad_enabled: bool


def tiled(module: nn.Module, forward: Forward, x: Tensor, chunk_tokens: int) -> Tensor:
    """Return `forward(x)`, computed one chunk at a time, and save only `x` for backward.

    Raise `CannotTile` if `forward` uses a trained tensor outside the module's parameters, whose gradient would be lost.
    """
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    call = _Call(
        forward=forward,
        snapshot=ModuleSnapshot(module),
        random=RandomState(x.device),
        autocast=autocast_dtype(x.device.type),
        parameter_ids=[id(parameter) for parameter in trained],
        chunk_tokens=chunk_tokens,
        grad_enabled=torch.is_grad_enabled(),
    )
    try:
        y: Tensor = _Recompute.apply(call, x, *trained)  # type: ignore[no-untyped-call]
    except CannotTile:
        call.random.restore()
        raise
    return y


class _Recompute(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, x: Tensor, *trained: Tensor) -> Tensor:
        ctx.call = call
        ctx.save_for_backward(x, *trained)
        flat, y = x.detach().flatten(0, -2), None
        detached = {key: parameter.detach() for key, parameter in zip(call.parameter_ids, trained, strict=True)}
        # The input and the parameters are detached, so an output that requires a gradient uses some other tensor.
        with call.snapshot.restored(detached), torch.set_grad_enabled(call.grad_enabled):
            for rows in first_if_dry_run(split(len(flat), call.chunk_tokens)):
                y_chunk = call.forward(as_sequence(flat[rows], x))
                if y_chunk.requires_grad:
                    raise CannotTile("the module uses a trained tensor that is not one of its parameters")
                if y is None:
                    y = y_chunk.new_empty(*x.shape[:-1], y_chunk.shape[-1])
                y.flatten(0, -2)[rows] = y_chunk.flatten(0, -2)
        assert y is not None
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        call, (x, *trained) = ctx.call, ctx.saved_tensors
        # Fresh leaves, so that hooks on the real parameters, such as DDP's, fire once and not once per chunk.
        leaves = [parameter.detach().requires_grad_() for parameter in trained]
        flat, grad_flat = x.detach().flatten(0, -2), grad_y.flatten(0, -2)
        grad_x = flat.new_empty(flat.shape)
        sums: list[Tensor | None] = [None] * len(leaves)
        autocast = torch.autocast(x.device.type, call.autocast, call.autocast is not None, cache_enabled=False)
        with call.snapshot.restored(dict(zip(call.parameter_ids, leaves, strict=True))), call.random.replayed():
            for rows in first_if_dry_run(split(len(flat), call.chunk_tokens)):
                x_chunk = as_sequence(flat[rows], x).requires_grad_()
                with torch.enable_grad(), autocast:
                    y_chunk = call.forward(x_chunk)
                grads = torch.autograd.grad(
                    y_chunk, (x_chunk, *leaves), as_sequence(grad_flat[rows], x), allow_unused=True
                )
                grad_x[rows] = grads[0].flatten(0, -2)
                _accumulate(sums, grads[1:])
                del y_chunk, grads
        round_sums(sums, trained)
        return None, grad_x.view(x.shape), *sums


def _accumulate(sums: list[Tensor | None], grads: tuple[Tensor | None, ...]) -> None:
    """Add one chunk's gradients to the running sums, which are in float32 at least."""
    for index, (total, grad) in enumerate(zip(sums, grads, strict=True)):
        if grad is not None:
            sum_dtype = torch.promote_types(grad.dtype, torch.float32)
            sums[index] = grad.to(sum_dtype, copy=True) if total is None else total.add_(grad)
