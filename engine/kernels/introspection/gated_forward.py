"""Checks that a module's `forward` really is down(act(gate(x)) · up(x)). Having those submodules does not prove it."""

from dataclasses import dataclass
from functools import partial

from torch import nn

PROJECTIONS = ("gate_proj", "up_proj", "down_proj")


@dataclass(frozen=True, slots=True)
class _Term:
    """A symbolic value. It supports only multiplication by another, so any other operation in `forward` raises."""

    name: str
    arguments: frozenset["_Term"] = frozenset()

    def __mul__(self, other: "_Term") -> "_Term":
        return _call("*", self, other)


def _call(name: str, *arguments: _Term) -> _Term:
    return _Term(name, frozenset(arguments))


_X = _Term("x")
_GATED_FORMULA = _call("down_proj", _call("act_fn", _call("gate_proj", _X)) * _call("up_proj", _X))


def has_gated_forward(mlp: nn.Module) -> bool:
    """Return whether the class's `forward` computes exactly down_proj(act_fn(gate_proj(x)) * up_proj(x)).

    It runs `forward` on symbolic values, in both training and evaluation mode, so that an extra step such as dropout, a
    clamp or a multiplier is detected.
    """
    if not all(hasattr(mlp, name) for name in (*PROJECTIONS, "act_fn")):
        return False
    symbolic_mlp = object.__new__(type(mlp))
    symbolic_mlp.__dict__.update(vars(mlp) | {name: partial(_call, name) for name in (*PROJECTIONS, "act_fn")})
    for training in (True, False):
        symbolic_mlp.__dict__["training"] = training
        try:
            if type(mlp).forward(symbolic_mlp, _X) != _GATED_FORMULA:
                return False
        except Exception:
            return False
    return True
