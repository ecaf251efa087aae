"""Other ways of writing the same adapter, and the one change that loses something."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weighbridge.engine.adapters.adapter import Adapter, Module
from weighbridge.engine.adapters.arrays import Array, Floats
from weighbridge.engine.adapters.checks.case import Case
from weighbridge.engine.adapters.checks.features import missing_layers
from weighbridge.engine.adapters.checks.rules.targets import selected_in
from weighbridge.engine.adapters.checks.rules.values import leaves_half
from weighbridge.engine.adapters.formats import edited, with_arrays
from weighbridge.engine.adapters.keys import ROOT
from weighbridge.engine.adapters.settings import Settings
from weighbridge.engine.api.errors import BadRequest

_EVERY_LAYER = {"layers_to_transform": None, "layers_pattern": None, "exclude_modules": None}


def has_conv1d(case: Case) -> bool:
    if not case.base:  # GPT-2's, which has queries, keys and values in one.
        return any(
            m.path.endswith(".c_attn") and m.features.outputs == 3 * m.features.inputs for m in case.adapter.pairs
        )
    return any(weight.kind == "conv1d" for _, weight in case.fitted(case.adapter.modules))


def exact_targets(case: Case) -> dict[str, Any]:
    """Short names where the base shows that they select no more, and otherwise whole paths."""
    modules = [module for module in case.adapter.modules if not module.is_parameter]
    fitted = case.fitted(modules)
    short = _EVERY_LAYER | {"target_modules": sorted({module.path.rpartition(".")[2] for module in modules})}
    if case.base and selected_in(case.base, Settings(short)) <= {weight.name for _, weight in fitted}:
        return short
    live = {module.path: weight.path for module, weight in fitted}
    return _EVERY_LAYER | {"target_modules": [live.get(module.path, module.path) for module in modules]}


def zeroed(adapter: Adapter, names: Collection[str]) -> Adapter:
    def finite(array: Array) -> Array:
        return replace(array.changed(partial(np.nan_to_num, nan=0, posinf=0, neginf=0)), dtype=array.dtype)

    return with_arrays(adapter, (finite(adapter.tensors[name]) for name in names))


def rebalanced(case: Case) -> tuple[Adapter, int]:
    """A times a power of two, and B divided by it: the product is the same to the last bit."""
    arrays = []
    for module in case.adapter.pairs:
        if (size := case.sizes.get(module.path)) and not size.is_zero and leaves_half(module, size):
            ratio = size.largest_b * max(1, abs(module.scale or 1)) / size.largest_a
            if (factor := 2.0 ** round(math.log2(ratio) / 2)) != 1:
                arrays += [module.pair[0].times(factor), module.pair[1].times(1 / factor)]
    return with_arrays(case.adapter, arrays), len(arrays) // 2


def without_initial(adapter: Adapter, initial: Adapter) -> Adapter:
    """s·(BA − B₀A₀) is a plain LoRA of twice the rank, for the base as it was."""
    starts, arrays = {module.path: module for module in initial.pairs}, []
    for module in adapter.pairs:
        start = starts.get(module.path)
        if not (start and _is_start_of(start, module, adapter.settings.altered_base or "")):
            message = f"{initial.file} is not where this adapter's training began: {module.path} does not match."
            raise BadRequest(message, file=initial.file, remedy="Give the adapter as it was saved before training.")
        arrays += [_joined(module.pair[0], start.pair[0], 0), _joined(module.pair[1], start.pair[1].times(-1), 1)]
    get, gain = adapter.settings.get, math.sqrt(2) if adapter.settings.get("use_rslora") else 2
    return with_arrays(
        adapter,
        arrays,
        init_lora_weights=True,
        r=2 * get("r"),
        lora_alpha=gain * get("lora_alpha"),
        rank_pattern={key: 2 * rank for key, rank in get("rank_pattern", {}).items()},
        alpha_pattern={key: gain * alpha for key, alpha in get("alpha_pattern", {}).items()},
    )


def _is_start_of(start: Module, module: Module, method: str) -> bool:
    """PiSSA splits the singular values evenly, so that BᵀB = AAᵀ, a diagonal. OLoRA's B is orthonormal."""
    if module.is_parameter or [each.shape for each in start.pair] != [each.shape for each in module.pair]:
        return False
    (a,), (b,) = start.factors()
    if not (a.any() and b.any()) or np.array_equal(b, module.factors()[1][0]):
        return False
    gram = b.T @ b
    expected = (
        np.diag(np.diag(a @ a.T)) if method.startswith("pissa") else np.eye(len(gram)) if method == "olora" else gram
    )
    return bool(
        np.linalg.norm(gram - expected) <= (1e-3 if start.pair[1].dtype.bits > 16 else 2e-2) * np.linalg.norm(gram)
    )


def _joined(first: Array, second: Array, axis: int) -> Array:
    shape = tuple(size + second.shape[axis] * (dim == axis) for dim, size in enumerate(first.shape))
    return first.changed(lambda values: np.concatenate([values, second.read()], axis), shape)


def portable(case: Case, *, every_layer: bool) -> Adapter:
    """Each scale folded into B, one rank with alpha equal to it, and zeros wherever there was less."""
    adapter = case.adapter
    rank, arrays = max(module.stored_rank for module in adapter.pairs), []
    for module in adapter.pairs:
        scale = 1 if module.scale is None else module.scale
        arrays += _padded(replace(module, b=module.pair[1].times(scale)), rank)
        arrays += [module.bias.times(scale)] if module.bias else []
    for path, like in missing_layers(case).items() if every_layer else ():
        weight = case.base.weights.get(f"{path}.weight") if case.base else None
        _, outputs, inputs = weight.features if weight else like.features
        for factor, shape in (("A", (rank, inputs)), ("B", (outputs, rank))):
            arrays.append(Array.computed(f"{ROOT}{path}.lora_{factor}.weight", shape, partial(np.zeros, shape)))
    plain = with_arrays(adapter, arrays, r=rank, lora_alpha=rank, use_rslora=False, rank_pattern={}, alpha_pattern={})
    return edited(plain, **exact_targets(replace(case, adapter=plain)))


def _padded(module: Module, rank: int) -> list[Array]:
    (a, b), experts, extra = module.pair, module.experts, rank - module.stored_rank
    if not extra:
        return [a, b]

    def pad(values: Floats, lead: int) -> Floats:
        return np.pad(values.reshape(lead, module.stored_rank, -1), ((0, 0), (0, extra), (0, 0)))

    return [
        a.changed(partial(pad, lead=experts), (experts * rank, *a.shape[1:])),
        b.changed(partial(pad, lead=b.shape[0]), (b.shape[0], experts * rank, *b.shape[2:])),
    ]
