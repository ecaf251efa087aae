"""Groups tensors into modules, for the formats in which a tensor's name is a module path followed by a suffix."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from weighbridge.engine.adapters.adapter import Adapter, LoraModule
from weighbridge.engine.adapters.arrays import LazyArray

ArraysByRole = dict[str, LazyArray]
"""One module's tensors, keyed by what each holds: "a", "b", "alpha" and so on."""


def group_into_modules(
    raw: Adapter, suffixes: Mapping[str, str], make_module: Callable[[str, ArraysByRole], LoraModule]
) -> Adapter:
    """Group the tensors by module path, and build a module from each group that has an A or a B.

    `suffixes` maps each role to a regex for the end of its tensor's name. Other tensors are listed as unrecognised.
    """
    pattern = re.compile(f"(?P<path>.+?)(?:{'|'.join(f'(?P<{role}>{each})' for role, each in suffixes.items())})")
    groups: dict[str, ArraysByRole] = {}
    unrecognised = []
    for name, array in raw.tensors.items():
        if (match := pattern.fullmatch(name)) and match.lastgroup:
            groups.setdefault(match["path"], {})[match.lastgroup] = array
        else:
            unrecognised.append(name)
    modules = tuple(make_module(path, arrays) for path, arrays in groups.items() if arrays.keys() & {"a", "b"})
    return replace(raw, modules=modules, unrecognised=tuple(unrecognised))


def with_scale_from_alpha(module: LoraModule, alpha: LazyArray | float | None) -> LoraModule:
    """Return the module with its scale set to alpha / rank, or to 1 if alpha is absent or zero."""
    value = (float(alpha.read().item()) if alpha.elements == 1 else None) if isinstance(alpha, LazyArray) else alpha
    if not module.can_multiply or not math.isfinite(value or 0):
        return module
    return replace(module, scale=value / module.stored_rank if value else 1.0)


def with_peft_expert_layout(module: LoraModule) -> LoraModule:
    """Convert expert factors stored as A [E, r, in] and B [E, out, r] to PEFT's A [E·r, in] and B [out, E·r]."""
    a, b = module.a, module.b
    if not (a and b and len(a.shape) == len(b.shape) == 3 and module.has_matrices):
        return module
    return replace(
        module,
        a=replace(a, shape=(a.shape[0] * a.shape[1], a.shape[2])),
        b=b.transformed(lambda values: values.transpose(1, 2, 0), (b.shape[1], b.shape[0] * b.shape[2])),
        experts=a.shape[0],
    )
