"""Decides whether a module really computes down(act(gate(x)) · up(x)). Having those attributes does not prove it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
PROJECTIONS = ("gate_proj", "up_proj", "down_proj")


@dataclass(frozen=True, slots=True)
class _Term:
    """A symbol that can be multiplied by another and no more, so that any further step in `forward` raises."""

    name: str
    arguments: frozenset["_Term"] = frozenset()

    def __mul__(self, other: "_Term") -> "_Term":
        return _call("*", self, other)


def _call(name: str, *arguments: _Term) -> _Term:
    return _Term(name, frozenset(arguments))


_X = _Term("x")
_GATED = _call("down_proj", _call("act_fn", _call("gate_proj", _X)) * _call("up_proj", _X))


def has_gated_forward(mlp: nn.Module) -> bool:
    """Run the class's `forward` on symbols, in both modes. This turns away dropout, clamps and multipliers."""
    if not all(hasattr(mlp, name) for name in (*PROJECTIONS, "act_fn")):
        return False
    stand_in = object.__new__(type(mlp))
    stand_in.__dict__.update(vars(mlp) | {name: partial(_call, name) for name in (*PROJECTIONS, "act_fn")})
    for training in (True, False):
        stand_in.__dict__["training"] = training
        try:
            if type(mlp).forward(stand_in, _X) != _GATED:
                return False
        except Exception:
            return False
    return True


def is_intercepted(module: object) -> bool:
    """Whether calling the module does more than its class's `forward`, which bypassing it would skip."""
    if not isinstance(module, nn.Module):
        return False
    return is_replaced(module, vars(module).get("forward")) or any(getattr(module, name) for name in HOOKS)


def is_replaced(module: nn.Module, forward: Any) -> bool:
    """Whether `forward`, found on the instance, matters. That of a `device_map` only moves the input to the weights."""
    if forward is None:
        return False
    hook, inner = vars(module).get("_hf_hook"), getattr(vars(module).get("_old_forward"), "__func__", None)
    if type(hook).__name__ != "AlignDevicesHook" or getattr(hook, "offload", True) or inner is not type(module).forward:
        return True
    return not isinstance(forward, partial) or forward.func.__module__ != "accelerate.hooks"
