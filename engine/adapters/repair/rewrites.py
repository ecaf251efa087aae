"""Rewrites an adapter's tensors and config. Every rewrite but `zero_non_finite` keeps the adapted model's output."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weighbridge.engine.adapters.adapter import Adapter, LoraModule
from weighbridge.engine.adapters.arrays import Floats, LazyArray
from weighbridge.engine.adapters.checks.context import AdapterContext
from weighbridge.engine.adapters.checks.rules.targets import selected_weights
from weighbridge.engine.adapters.checks.rules.values import is_outside_fp16_range, max_abs_scaled_b
from weighbridge.engine.adapters.checks.runtime_features import modules_missing_from_layers
from weighbridge.engine.adapters.formats import edited, with_arrays
from weighbridge.engine.adapters.keys import PEFT_PREFIX
from weighbridge.engine.adapters.settings import LoraSettings
from weighbridge.engine.api.errors import BadRequest

_NO_TARGET_FILTERS = {"layers_to_transform": None, "layers_pattern": None, "exclude_modules": None}


def exact_target_fields(context: AdapterContext) -> dict[str, Any]:
    """Return config fields that select exactly the modules that have tensors.

    The targets are short names, such as `q_proj`, if the base model shows that they select nothing more. Otherwise
    they are full paths.
    """
    modules = [module for module in context.adapter.modules if not module.is_parameter]
    matched = context.with_base_weights(modules)
    short = _NO_TARGET_FILTERS | {"target_modules": sorted({module.path.rpartition(".")[2] for module in modules})}
    if context.base and selected_weights(context.base, LoraSettings(short)) <= {weight.name for _, weight in matched}:
        return short
    base_paths = {module.path: weight.path for module, weight in matched}
    return _NO_TARGET_FILTERS | {"target_modules": [base_paths.get(module.path, module.path) for module in modules]}


def zero_non_finite(adapter: Adapter, tensor_names: Collection[str]) -> Adapter:
    """Return the adapter with every NaN and Inf in the named tensors set to zero."""

    def zeroed(array: LazyArray) -> LazyArray:
        return replace(array.transformed(partial(np.nan_to_num, nan=0, posinf=0, neginf=0)), dtype=array.dtype)

    return with_arrays(adapter, (zeroed(adapter.tensors[name]) for name in tensor_names))


def rebalance_for_fp16(context: AdapterContext) -> tuple[Adapter, int]:
    """Give A and B similar magnitudes wherever they leave float16's range. Also return the number of modules changed.

    A is multiplied by a power of two and B is divided by it, so their product is the same to the last bit.
    """
    arrays = []
    for module in context.adapter.valid_modules:
        stats = context.update_stats.get(module.path)
        if stats and not stats.is_zero and is_outside_fp16_range(module, stats):
            ratio = max_abs_scaled_b(module, stats) / stats.max_abs_a
            if (multiplier := 2.0 ** round(math.log2(ratio) / 2)) != 1:
                a, b = module.factors
                arrays += [a.scaled(multiplier), b.scaled(1 / multiplier)]
    return with_arrays(context.adapter, arrays), len(arrays) // 2


def subtract_initial(adapter: Adapter, initial: Adapter) -> Adapter:
    """Convert a PiSSA-style adapter into scale·(BA − B₀A₀), a plain LoRA of twice the rank for the original base.

    `initial` holds B₀ and A₀, the factors as they were before training.
    """
    initial_modules, arrays = {module.path: module for module in initial.valid_modules}, []
    settings = adapter.settings
    for module in adapter.valid_modules:
        start = initial_modules.get(module.path)
        if not (start and _could_be_initial(start, module, settings.base_altering_init or "")):
            message = f"{initial.file} is not this adapter's state before training: {module.path} does not match."
            raise BadRequest(message, file=initial.file, remedy="Give the adapter as it was saved before training.")
        (a, b), (initial_a, initial_b) = module.factors, start.factors
        arrays += [_concatenated(a, initial_a, axis=0), _concatenated(b, initial_b.scaled(-1), axis=1)]
    alpha_gain = math.sqrt(2) if settings.get("use_rslora") else 2  # Keeps the scale when the rank doubles.
    return with_arrays(
        adapter,
        arrays,
        init_lora_weights=True,
        r=2 * settings.get("r"),
        lora_alpha=alpha_gain * settings.get("lora_alpha"),
        rank_pattern={key: 2 * rank for key, rank in settings.get("rank_pattern", {}).items()},
        alpha_pattern={key: alpha_gain * alpha for key, alpha in settings.get("alpha_pattern", {}).items()},
    )


def _could_be_initial(initial: LoraModule, trained: LoraModule, method: str) -> bool:
    """Return whether `initial` has the trained module's shapes, other values, and the form that `method` produces.

    PiSSA splits the singular values evenly, so that BᵀB = AAᵀ and both are diagonal. OLoRA's B is orthonormal.
    """
    if trained.is_parameter or [each.shape for each in initial.factors] != [each.shape for each in trained.factors]:
        return False
    (a,), (b,) = initial.read_factors()
    if not (a.any() and b.any()) or np.array_equal(b, trained.read_factors()[1][0]):
        return False
    expected = gram = b.T @ b
    if method.startswith("pissa"):
        expected = np.diag(np.diag(a @ a.T))
    elif method == "olora":
        expected = np.eye(len(gram))
    tolerance = 1e-3 if initial.factors[1].dtype.bits > 16 else 2e-2
    return bool(np.linalg.norm(gram - expected) <= tolerance * np.linalg.norm(gram))


def _concatenated(first: LazyArray, second: LazyArray, axis: int) -> LazyArray:
    shape = tuple(size + second.shape[axis] if dim == axis else size for dim, size in enumerate(first.shape))
    return first.transformed(lambda values: np.concatenate([values, second.read()], axis), shape)


def to_plain_lora(context: AdapterContext, *, fill_missing_layers: bool) -> Adapter:
    """Rewrite the adapter with one rank and a scale of 1, by folding each scale into B and padding with zeros.

    With `fill_missing_layers`, the layers that lack a module which other layers adapt get all-zero factors for it.
    """
    adapter = context.adapter
    rank, arrays = max(module.stored_rank for module in adapter.valid_modules), []
    for module in adapter.valid_modules:
        scale = 1 if module.scale is None else module.scale
        arrays += _factors_padded_to_rank(replace(module, b=module.factors[1].scaled(scale)), rank)
        arrays += [module.bias.scaled(scale)] if module.bias else []
    for path, example in modules_missing_from_layers(context).items() if fill_missing_layers else ():
        weight = context.base.weights.get(f"{path}.weight") if context.base else None
        _, outputs, inputs = weight.layer_shape if weight else example.layer_shape
        for factor, shape in (("A", (rank, inputs)), ("B", (outputs, rank))):
            name = f"{PEFT_PREFIX}{path}.lora_{factor}.weight"
            arrays.append(LazyArray.from_function(name, shape, partial(np.zeros, shape)))
    plain = with_arrays(adapter, arrays, r=rank, lora_alpha=rank, use_rslora=False, rank_pattern={}, alpha_pattern={})
    return edited(plain, **exact_target_fields(replace(context, adapter=plain)))


def _factors_padded_to_rank(module: LoraModule, rank: int) -> list[LazyArray]:
    (a, b), experts, extra = module.factors, module.experts, rank - module.stored_rank
    if not extra:
        return [a, b]

    def pad(values: Floats, leading_size: int) -> Floats:
        return np.pad(values.reshape(leading_size, module.stored_rank, -1), ((0, 0), (0, extra), (0, 0)))

    return [
        a.transformed(partial(pad, leading_size=experts), (experts * rank, *a.shape[1:])),
        b.transformed(partial(pad, leading_size=b.shape[0]), (b.shape[0], experts * rank, *b.shape[2:])),
    ]
