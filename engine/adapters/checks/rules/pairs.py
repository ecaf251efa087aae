"""Factors that do not make a pair of the stated rank."""

from collections.abc import Iterator

from weighbridge.engine.adapters.adapter import Module
from weighbridge.engine.adapters.checks.case import EXPORT, REPAIR, Case, Fault
from weighbridge.engine.api.codes import Code
from weighbridge.engine.util.units import format_shape, plural


def empty_tensors(case: Case) -> Iterator[Fault]:
    adapter = case.adapter
    empty = [array for array in adapter.tensors.values() if not array.elements]
    if empty and adapter.settings.other_method != "ADALORA":  # It prunes ranks down to zero.
        message = (
            f"{len(empty):,} of {plural(len(adapter.tensors), 'tensor')} have no values, as when ZeRO-3 saves without "
            f"gathering: {empty[0].name} is {format_shape(empty[0].shape)}."
        )
        remedy = f"{EXPORT}, with stage3_gather_16bit_weights_on_model_save or zero_to_fp32.py."
        modules = [module for module in adapter.modules if not all(array.elements for array in module.arrays)]
        yield case.fault("error", Code.ZERO_SIZE_TENSORS, message, remedy, modules, tensor=empty[0].name)


def flattened(case: Case) -> Iterator[Fault]:
    flat = [
        (module, factor)
        for module in case.adapter.modules
        for factor in (module.a, module.b)
        if factor and factor.elements and len(factor.shape) < 2
    ]
    if flat:
        first = flat[0][1]
        message = (
            f"{plural(len(flat), 'factor')} should be matrices but are flat, as FSDP keeps them: {first.name} is "
            f"{format_shape(first.shape)}."
        )
        remedy = f"{REPAIR} with --base reshapes them, if they are whole. If not, {EXPORT.lower()}, gathered."
        remedy = (
            f"{REPAIR} reshapes those that are whole at the config's rank. For others, {EXPORT.lower()}."
            if case.base
            else remedy
        )
        yield case.fault("error", Code.FLATTENED_SHARDS, message, remedy, [each for each, _ in flat], tensor=first.name)


def unpaired(case: Case) -> Iterator[Fault]:
    if lone := [module for module in case.adapter.modules if not (module.a and module.b)]:
        message = f"{case.count(lone)} lack a factor: {lone[0].path} has no {'B' if lone[0].a else 'A'}."
        message += " PEFT only warns, and takes zeros for a B and random values for an A." * case.adapter.is_peft_lora
        yield case.fault("error", Code.UNPAIRED_FACTOR, message, f"{EXPORT}.", lone)


def _is_grouped(module: Module) -> bool:
    """A grouped convolution's B sees only its own share of the rank."""
    a, b = module.pair
    return len(b.shape) > 2 and not a.shape[0] % b.shape[1]


def true_rank(case: Case, module: Module) -> float:
    weight = case.weight_of(module.weight_name)
    return module.pair[0].shape[0] / (weight.features.experts or 1 if weight else module.experts)


def wrong_ranks(case: Case) -> Iterator[Fault]:
    matrices = [module for module in case.adapter.modules if module.has_matrices]
    if at_odds := [module for module in matrices if not module.can_multiply and not _is_grouped(module)]:
        a, b = (format_shape(factor.shape) for factor in at_odds[0].pair)
        message = f"In {case.count(at_odds)}, A and B differ in rank: {at_odds[0].path} has {a} and {b}."
        yield case.fault("error", Code.RANK_MISMATCH, message, f"{EXPORT}.", at_odds)
    if wrong := [module for module in case.adapter.pairs if module.rank not in (None, true_rank(case, module))]:
        message = (
            f"{case.count(wrong)} differ from the config in rank: {wrong[0].path} has {true_rank(case, wrong[0]):g}, "
            f"and the config says {wrong[0].rank}."
        )
        flag = " with --base" * any(module.is_parameter for module in case.adapter.modules)
        remedy = f"{REPAIR}{flag} sets the ranks. Confirm alpha: the config may be another run's."
        yield case.fault(
            "error", Code.RANK_MISMATCH, message, remedy if case.adapter.is_peft_lora else f"{EXPORT}.", wrong
        )


def wrong_vectors(case: Case) -> Iterator[Fault]:
    for module in case.adapter.pairs:
        for vector in filter(None, (module.magnitude, module.bias)):
            if vector.elements not in (0, outputs := module.features.outputs * module.experts):
                message = f"{vector.name} has {vector.elements:,} values, for a module with {outputs:,} outputs."
                yield case.fault("error", Code.VECTOR_MISMATCH, message, f"{EXPORT}.", [module], tensor=vector.name)
                return


RULES = (empty_tensors, flattened, unpaired, wrong_ranks, wrong_vectors)
