"""What the formats other than PEFT's share: a name is a path and a suffix."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from weighbridge.engine.adapters.adapter import Adapter, Module
from weighbridge.engine.adapters.arrays import Array

Roles = dict[str, Array]


def gathered(bare: Adapter, suffixes: Mapping[str, str], make: Callable[[str, Roles], Module]) -> Adapter:
    """`suffixes` has a regex for each role."""
    pattern = re.compile(f"(?P<path>.+?)(?:{'|'.join(f'(?P<{role}>{each})' for role, each in suffixes.items())})")
    found: dict[str, Roles] = {}
    unread = []
    for name, array in bare.tensors.items():
        if (match := pattern.fullmatch(name)) and match.lastgroup:
            found.setdefault(match["path"], {})[match.lastgroup] = array
        else:
            unread.append(name)
    modules = tuple(make(path, roles) for path, roles in found.items() if roles.keys() & {"a", "b"})
    return replace(bare, modules=modules, unread=tuple(unread))


def scaled_by(module: Module, alpha: Array | float | None) -> Module:
    """An alpha that is absent or zero means a scale of 1."""
    value = (float(alpha.read().item()) if alpha.elements == 1 else None) if isinstance(alpha, Array) else alpha
    if not module.can_multiply or not math.isfinite(value or 0):
        return module
    return replace(module, scale=value / module.stored_rank if value else 1.0)


def stacked(module: Module) -> Module:
    """Lays out experts, stored as A [E, r, in] and B [E, out, r], as PEFT does."""
    a, b = module.a, module.b
    if not (a and b and len(a.shape) == len(b.shape) == 3 and module.has_matrices):
        return module
    return replace(
        module,
        a=replace(a, shape=(a.shape[0] * a.shape[1], a.shape[2])),
        b=b.changed(lambda values: values.transpose(1, 2, 0), (b.shape[1], b.shape[0] * b.shape[2])),
        experts=a.shape[0],
    )
