"""Updates that are absent, too large, or lost in the type that they will be served or merged in."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from weighbridge.engine.adapters.adapter import Module
from weighbridge.engine.adapters.base.measures import SLIGHT_LOSS, Size
from weighbridge.engine.adapters.base.update import Update
from weighbridge.engine.adapters.checks.case import EXPORT, REPAIR, Case, Fault
from weighbridge.engine.api.codes import Code
from weighbridge.engine.util.units import some_of

_HALF_OVERFLOWS = 65520
_HUGE = 1.0
_MOSTLY_LOST = 0.5


def _measured(case: Case) -> list[tuple[Module, Size]]:
    return [(module, case.sizes[module.path]) for module in case.adapter.modules if module.path in case.sizes]


def _keeps_its_lengths(case: Case, module: Module) -> bool | None:
    """Whether DoRA's magnitudes are still the weight's own, to within its rounding. Only a base can tell."""
    weight = case.weight_of(module.weight_name)
    if not (weight and weight.sources and module.features == weight.features):
        return None
    source = weight.sources[0]
    rows = next(Update(module, weight).applied(lambda: weight.rows(source)))
    return np.allclose(rows, next(weight.rows(source)), rtol=1e-5 if source.dtype.bits > 16 else 2**-7, atol=0)


def _differs_from_the_base(case: Case, name: str) -> bool:
    weight, array = case.weight_of(name), case.adapter.saved[name]
    if not (weight and len(weight.sources) == 1 and weight.shape == array.shape):
        return True
    return not all(
        np.array_equal(a, b.reshape(-1)) for a, b in zip(array.blocks(), weight.sources[0].blocks(), strict=False)
    )


def untrained(case: Case) -> Iterator[Fault]:
    adapter = case.adapter
    zero = [
        module for module, size in _measured(case) if size.is_zero and not (module.bias and module.bias.read().any())
    ]
    if not zero:
        return
    whole = (name for name in adapter.saved if adapter.settings.saves(name) or name.endswith(".bias"))
    has_more = chain(
        (adapter.token_rows, adapter.unread),
        (_differs_from_the_base(case, name) for name in whole),
        (not _keeps_its_lengths(case, module) for module in zero if module.magnitude),
    )
    if len(zero) == len(adapter.modules) and not any(has_more):
        message = f"In all {len(zero):,} modules a factor is all zeros, as before training. It acts as the base model."
        remedy = f"{EXPORT}. If that is the same, its weights got no gradient: retrain."
        yield case.fault("error", Code.UNTRAINED, message, remedy, zero)
    else:
        message = f"{case.count(zero)} have a factor that is all zeros: {some_of([module.path for module in zero])}."
        remedy = "Do nothing, if they are padding or saw no data, as a vision tower trained on text."
        yield case.fault("note", Code.MODULES_UNTRAINED, message, remedy, zero)


def largest_in_half(module: Module, size: Size) -> float:
    """Servers fold the scale into B."""
    return max(size.largest_a, size.largest_b * max(1, abs(module.scale or 1)))


def leaves_half(module: Module, size: Size) -> bool:
    return largest_in_half(module, size) >= _HALF_OVERFLOWS or size.half_loss > SLIGHT_LOSS


def half_range(case: Case) -> Iterator[Fault]:
    remedy = f"Serve it in bfloat16. Or {REPAIR.lower()} rebalances A against B, which changes no result."
    large = {module.path: (largest_in_half(module, size), module) for module, size in _measured(case)}
    if over := sorted((each for each in large.values() if each[0] >= _HALF_OVERFLOWS), key=lambda each: -each[0]):
        modules, is_half = [module for _, module in over], (case.dtype or (case.base and case.base.dtype)) == "float16"
        message = (
            f"{case.count(modules)} overflow float16, which ends at 65,504: {modules[0].path} reaches {over[0][0]:.4g}."
        )
        yield case.fault("error" if is_half else "warning", Code.FP16_OVERFLOW, message, remedy, modules)
    if lossy := [each for each in _measured(case) if each[1].half_loss > SLIGHT_LOSS]:
        lossy.sort(key=lambda each: -each[1].half_loss)
        modules = [module for module, _ in lossy]
        message = (
            f"{case.count(modules)} have values that become zero in float16: {modules[0].path} loses "
            f"{lossy[0][1].half_loss:.0%} of a factor's norm."
        )
        yield case.fault("warning", Code.FP16_UNDERFLOW, message, remedy, modules)


def relative_size(case: Case, path: str) -> float | None:
    norm = case.weighings[path].norm if path in case.weighings else None
    return case.sizes[path].norm / norm if norm else None


def huge(case: Case) -> Iterator[Fault]:
    ratios = {module.path: relative_size(case, module.path) or 0 for module in case.adapter.modules}
    modules = sorted((m for m in case.adapter.modules if ratios[m.path] > _HUGE), key=lambda m: -ratios[m.path])
    if modules and not case.adapter.settings.altered_base:
        message = (
            f"In {case.count(modules)} the update is larger than the weight: {ratios[modules[0].path]:.3g} times, "
            f"in {modules[0].path}."
        )
        remedy = (
            "If it was trained with another alpha, repair it with --alpha. If not, retrain with a lower learning rate."
        )
        yield case.fault("warning", Code.DELTA_HUGE, message, remedy, modules)


def merging(case: Case) -> Iterator[Fault]:
    weighed = [
        (module, case.weighings[module.path]) for module in case.adapter.modules if module.path in case.weighings
    ]
    dtype = case.dtype or (case.base and case.base.dtype)
    if over := [module for module, weighing in weighed if weighing.overflows]:
        message = f"In {case.count(over)}, W + ΔW is too large for {dtype}; the first is {over[0].path}."
        yield case.fault("error", Code.MERGE_OVERFLOW, message, "Merge it with --dtype bf16 or fp32, or retrain.", over)
    if lost := sorted(
        (each for each in weighed if each[1].rounding > _MOSTLY_LOST), key=lambda each: -each[1].rounding
    ):
        modules = [module for module, _ in lost]
        message = (
            f"In {case.count(modules)} the update is so small that merging into {dtype} rounds most of it away: the "
            f"error in {modules[0].path} is {lost[0][1].rounding:.0%} of its update."
        )
        yield case.fault(
            "warning", Code.MERGE_ROUNDED_AWAY, message, "Merge it with --dtype fp32, or serve it unmerged.", modules
        )


RULES = (untrained, half_range, huge, merging)
