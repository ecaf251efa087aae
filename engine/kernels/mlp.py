"""`tile_mlp`: puts the tiled kernel into a module."""

import logging
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from . import activations, gated
from .chunks import ChunkPolicy, ChunkTokens, auto_tokens
from .products import Precision
from .recognise import PROJECTIONS, has_gated_forward, is_intercepted, is_plain_linear

_Module = TypeVar("_Module", bound=nn.Module)
_log = logging.getLogger("weighbridge")


def tile_mlp(mlp: _Module, chunk_tokens: ChunkTokens = None, budget_bytes: int | None = None) -> _Module:
    """Make a gated MLP run a chunk of tokens at a time, and keep only its input for backward.

    The module is changed in place and returned; its parameters and `state_dict` stay as they are. One that cannot be
    tiled safely runs as before, and the reason is logged.

    Args:
        mlp: A module with `gate_proj`, `up_proj`, `down_proj` and `act_fn`.
        chunk_tokens: A fixed chunk; "arctic" for about one hidden size of tokens, as in DeepSpeed; or None or
            "auto" for the smallest chunk that runs near full speed.
        budget_bytes: Instead, the largest chunk whose working set fits in this many bytes.
    """
    policy = ChunkPolicy(chunk_tokens, budget_bytes)
    if missing := [name for name in (*PROJECTIONS, "act_fn") if not hasattr(mlp, name)]:
        _leave_alone(mlp, f"it has no {', '.join(missing)}")
    elif "forward" in vars(mlp) and not isinstance(mlp.forward, _TiledForward):
        _leave_alone(mlp, "another library has replaced its forward")
    elif not has_gated_forward(mlp):
        _leave_alone(mlp, "its forward is not down_proj(act_fn(gate_proj(x)) * up_proj(x))")
    else:
        mlp.forward = _TiledForward(mlp, policy)
    return mlp


@cache
def _say_once(level: int, message: str) -> None:
    _log.log(level, message)


def _leave_alone(mlp: nn.Module, reason: str) -> None:
    _say_once(logging.WARNING, f"{type(mlp).__name__} is not tiled: {reason}.")


class _TiledForward:
    """Stands in for `forward`. It looks at the module on every call, since that may be wrapped or cast later."""

    def __init__(self, mlp: Any, policy: ChunkPolicy) -> None:
        self._mlp = mlp
        self._policy = policy
        self._announced = False
        self._identify()
        for parameter in mlp.parameters():  # Probe the processor now, not inside the first step.
            Precision.choose(parameter.dtype, parameter.device.type)

    def _identify(self) -> None:
        self._act_fn = self._mlp.act_fn
        self._activation = activations.identify(self._act_fn)

    def __call__(self, x: Tensor) -> Tensor:
        mlp = self._mlp
        if mlp.act_fn is not self._act_fn:
            self._identify()
        linears = [getattr(mlp, name) for name in PROJECTIONS]
        if self._activation is None or is_intercepted(mlp.act_fn):
            return self._untiled(x, "its activation is not a plain SiLU or GELU")
        if not all(map(is_plain_linear, linears)):
            return self._untiled(x, "its projections are not plain nn.Linear layers without hooks")
        parameters = [parameter for linear in linears for parameter in (linear.weight, linear.bias)]
        weight = parameters[0]
        intermediate, hidden = weight.shape
        dtypes = {_product_dtype(tensor) for tensor in (x, *parameters) if tensor is not None}
        if len(dtypes) > 1 or x.shape[-1] != hidden or parameters[4].shape != (hidden, intermediate):
            return self._untiled(x, "its input and weights disagree in dtype or width")

        precision = Precision.choose(dtypes.pop(), x.device.type)
        trained = sum(p.numel() for p in parameters if p is not None and p.requires_grad and torch.is_grad_enabled())
        flat = x.reshape(-1, hidden)
        chunk_tokens = self._policy.choose(
            len(flat),
            hidden=hidden,
            auto=auto_tokens(weight.numel(), precision.io, precision.device_type),
            working_set=gated.working_set(
                hidden, intermediate, precision, weight_dtype=weight.dtype, trained_elements=trained
            ),
        )
        if not self._announced:
            self._announced = True
            _say_once(logging.INFO, f"MLP tiling is on, in chunks of {chunk_tokens} tokens ({self._policy.name}).")
        _log.debug("Tiling %d tokens in chunks of %d.", len(flat), chunk_tokens)
        plan = gated.Plan(self._activation, precision, chunk_tokens)
        y: Tensor = gated.TiledGatedMlp.apply(plan, flat, *parameters)  # type: ignore[no-untyped-call]
        return y.view(x.shape)

    def _untiled(self, x: Tensor, reason: str) -> Tensor:
        _leave_alone(self._mlp, reason)
        y: Tensor = type(self._mlp).forward(self._mlp, x)
        return y


def _product_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype in which `nn.Linear` would take this tensor."""
    device_type = tensor.device.type
    autocast = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    return torch.get_autocast_dtype(device_type) if autocast and tensor.dtype != torch.float64 else tensor.dtype
