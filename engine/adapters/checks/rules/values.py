"""Checks for updates that are zero, too large, or out of range for the dtype that they are served or merged in."""

from collections.abc import Iterator

import numpy as np

from weighbridge.engine.adapters.adapter import LoraModule
from weighbridge.engine.adapters.base.update import WeightUpdate
from weighbridge.engine.adapters.base.update_stats import MAX_HARMLESS_UNDERFLOW, MergeStats, UpdateStats
from weighbridge.engine.adapters.checks.context import EXPORT_AGAIN, REPAIR, AdapterContext, Fault
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Severity
from weighbridge.engine.util.units import abbreviated_list

_FP16_ROUNDS_TO_INF = 65520
_MAX_RELATIVE_NORM = 1.0
_MAX_ROUNDING_ERROR = 0.5
_FP16_REMEDY = (
    f"Serve the adapter in bfloat16, or run {REPAIR} to scale one of A and B up and the other down, which leaves "
    "their product BA unchanged."
)


def _with_update_stats(context: AdapterContext) -> list[tuple[LoraModule, UpdateStats]]:
    return [(each, stats) for each in context.adapter.modules if (stats := context.update_stats.get(each.path))]


def _with_merge_stats(context: AdapterContext) -> list[tuple[LoraModule, MergeStats]]:
    return [(each, stats) for each in context.adapter.modules if (stats := context.merge_stats.get(each.path))]


def untrained_modules(context: AdapterContext) -> Iterator[Fault]:
    """Report modules whose update is zero: as an error if the whole adapter changes nothing, else as a note."""
    zero = [
        module
        for module, stats in _with_update_stats(context)
        if stats.is_zero and not (module.bias and module.bias.read().any())
    ]
    if not zero:
        return
    if len(zero) == len(context.adapter.modules) and not _may_have_other_trained_weights(context):
        message = (
            f"In all {len(zero):,} modules, A or B is all zeros, as it is before training. "
            "The adapter leaves the base model unchanged."
        )
        remedy = f"{EXPORT_AGAIN}. If the zeros remain, the LoRA weights received no gradient, and you must retrain."
        yield context.fault("error", Code.UNTRAINED, message, remedy, zero)
    else:
        message = (
            f"In {context.format_count(zero)}, A or B is all zeros: "
            f"{abbreviated_list([module.path for module in zero])}."
        )
        remedy = (
            "No action is needed if these modules are zero padding or saw no data, such as a vision tower in a run on "
            "text alone."
        )
        yield context.fault("note", Code.MODULES_UNTRAINED, message, remedy, zero)


def _may_have_other_trained_weights(context: AdapterContext) -> bool:
    """Return whether anything besides A and B may change the model: saved modules, biases, tokens or DoRA vectors."""
    adapter = context.adapter
    saved = (
        name for name in adapter.full_weights if adapter.settings.is_in_modules_to_save(name) or name.endswith(".bias")
    )
    return (
        bool(adapter.token_rows or adapter.unrecognised)
        or any(_may_differ_from_base(context, name) for name in saved)
        or any(_dora_may_be_trained(context, module) for module in adapter.modules if module.magnitude)
    )


def _may_differ_from_base(context: AdapterContext, name: str) -> bool:
    weight, array = context.base_weight(name), context.adapter.full_weights[name]
    if not (weight and len(weight.sources) == 1 and weight.shape == array.shape):
        return True
    blocks = zip(array.blocks(), weight.sources[0].blocks(), strict=False)
    return not all(np.array_equal(saved, original.reshape(-1)) for saved, original in blocks)


def _dora_may_be_trained(context: AdapterContext, module: LoraModule) -> bool:
    """Return whether training may have changed this module's DoRA magnitudes.

    Before training, the magnitudes equal the base weight's norms. The result is False only if the base weight is
    available and merging the module leaves its first block of rows unchanged, to within rounding.
    """
    weight = context.base_weight(module.weight_name)
    if not (weight and weight.sources and module.layer_shape == weight.layer_shape):
        return True
    source = weight.sources[0]
    merged = next(WeightUpdate(module, weight).merged_blocks(lambda: weight.row_blocks(source)))
    tolerance = 1e-5 if source.dtype.bits > 16 else 2**-7
    return not np.allclose(merged, next(weight.row_blocks(source)), rtol=tolerance, atol=0)


def max_abs_scaled_b(module: LoraModule, stats: UpdateStats) -> float:
    """Return the largest magnitude in B, before or after a serving runtime multiplies B by the LoRA scale."""
    return stats.max_abs_b * max(1, abs(module.scale or 1))


def _max_abs_served(module: LoraModule, stats: UpdateStats) -> float:
    return max(stats.max_abs_a, max_abs_scaled_b(module, stats))


def is_outside_fp16_range(module: LoraModule, stats: UpdateStats) -> bool:
    """Return whether a module's factors overflow float16, or lose a noticeable share of their norm to underflow."""
    return _max_abs_served(module, stats) >= _FP16_ROUNDS_TO_INF or stats.fp16_underflow > MAX_HARMLESS_UNDERFLOW


def fp16_overflow(context: AdapterContext) -> Iterator[Fault]:
    """Report factors too large for float16: as an error if the adapter will be used in float16, else as a warning."""
    largest = [(module, _max_abs_served(module, stats)) for module, stats in _with_update_stats(context)]
    largest.sort(key=lambda each: -each[1])
    if modules := [module for module, value in largest if value >= _FP16_ROUNDS_TO_INF]:
        message = (
            f"{context.format_count(modules)} overflow float16, whose largest value is 65,504: {modules[0].path} "
            f"reaches {largest[0][1]:.4g}."
        )
        severity: Severity = "error" if context.target_dtype == "float16" else "warning"
        yield context.fault(severity, Code.FP16_OVERFLOW, message, _FP16_REMEDY, modules)


def fp16_underflow(context: AdapterContext) -> Iterator[Fault]:
    """Warn about factors with so many tiny values that float16 would lose a noticeable share of their norm."""
    ranked = sorted(_with_update_stats(context), key=lambda each: -each[1].fp16_underflow)
    if modules := [module for module, stats in ranked if stats.fp16_underflow > MAX_HARMLESS_UNDERFLOW]:
        message = (
            f"{context.format_count(modules)} have values that underflow to zero in float16. The worst is "
            f"{modules[0].path}, where the lost values make up {ranked[0][1].fp16_underflow:.0%} of the norm of A or "
            "B."
        )
        yield context.fault("warning", Code.FP16_UNDERFLOW, message, _FP16_REMEDY, modules)


def huge_updates(context: AdapterContext) -> Iterator[Fault]:
    """Warn about updates whose norm is larger than their base weight's."""
    ratios = [(module, context.relative_norm(module.path) or 0) for module in context.adapter.modules]
    ratios.sort(key=lambda each: -each[1])
    modules = [module for module, ratio in ratios if ratio > _MAX_RELATIVE_NORM]
    if modules and not context.adapter.settings.base_altering_init:
        message = (
            f"In {context.format_count(modules)}, the update's norm is larger than the base weight's: "
            f"{ratios[0][1]:.3g} times as large in {modules[0].path}."
        )
        remedy = (
            f"If the adapter was trained with another lora_alpha, run {REPAIR} with --alpha. If not, retrain with a "
            "lower learning rate."
        )
        yield context.fault("warning", Code.DELTA_HUGE, message, remedy, modules)


def merge_overflow(context: AdapterContext) -> Iterator[Fault]:
    """Report modules whose merged weight would be too large for the merged model's dtype."""
    if modules := [module for module, stats in _with_merge_stats(context) if stats.overflows]:
        message = (
            f"In {context.format_count(modules)}, the merged weight W + ΔW would overflow {context.target_dtype}; "
            f"the first is {modules[0].path}."
        )
        severity: Severity = "error" if context.must_be_mergeable else "warning"
        remedy = "Merge with --dtype bf16 or fp32, or retrain."
        yield context.fault(severity, Code.MERGE_OVERFLOW, message, remedy, modules)


def merge_rounds_away(context: AdapterContext) -> Iterator[Fault]:
    """Warn about updates so small that rounding the merged weight would lose most of them."""
    ranked = sorted(_with_merge_stats(context), key=lambda each: -each[1].rounding_error)
    if modules := [module for module, stats in ranked if stats.rounding_error > _MAX_ROUNDING_ERROR]:
        message = (
            f"In {context.format_count(modules)}, the update is so small that merging into {context.target_dtype} "
            f"rounds most of it away: the rounding error in {modules[0].path} is {ranked[0][1].rounding_error:.0%} of "
            "its update."
        )
        remedy = "Merge with --dtype fp32, or serve the adapter unmerged."
        yield context.fault("warning", Code.MERGE_ROUNDED_AWAY, message, remedy, modules)
