"""Checks that each module's A and B are complete matrices, with the rank that the config gives."""

from collections.abc import Iterator

from weighbridge.engine.adapters.adapter import LoraModule
from weighbridge.engine.adapters.checks.context import EXPORT_AGAIN, REPAIR, AdapterContext, Fault
from weighbridge.engine.api.codes import Code
from weighbridge.engine.util.units import format_shape, plural


def empty_tensors(context: AdapterContext) -> Iterator[Fault]:
    """Report tensors with no elements, which ZeRO-3 saves if the weights were not gathered."""
    adapter = context.adapter
    expected = {array.name for each in adapter.modules if _adapts_empty_layer(context, each) for array in each.arrays}
    empty = [array for array in adapter.tensors.values() if not (array.elements or array.name in expected)]
    if empty and adapter.settings.other_method != "ADALORA":  # AdaLoRA prunes some ranks down to zero.
        message = (
            f"{len(empty):,} of {plural(len(adapter.tensors), 'tensor')} are empty, as when ZeRO-3 saves without "
            f"gathering the weights: {empty[0].name} is {format_shape(empty[0].shape)}."
        )
        remedy = f"{EXPORT_AGAIN}, with stage3_gather_16bit_weights_on_model_save or zero_to_fp32.py."
        modules = [module for module in adapter.modules if not all(array.elements for array in module.arrays)]
        yield context.fault("error", Code.ZERO_SIZE_TENSORS, message, remedy, modules, tensor=empty[0].name)


def _adapts_empty_layer(context: AdapterContext, module: LoraModule) -> bool:
    """Return whether the layer has no outputs, like MobileBERT's last one if its two hidden sizes are equal."""
    if not (module.a and module.b and module.a.elements and module.b.shape == (0, *module.a.shape[:1])):
        return False
    weight = context.base_weight(module.weight_name)
    return weight is None or 0 in weight.shape


def flattened_factors(context: AdapterContext) -> Iterator[Fault]:
    """Report factors that are one-dimensional, which is how FSDP holds its parameters."""
    flat = [
        (module, factor)
        for module in context.adapter.modules
        for factor in (module.a, module.b)
        if factor and factor.elements and len(factor.shape) < 2
    ]
    if flat:
        first, modules = flat[0][1], [module for module, _ in flat]
        message = (
            f"The adapter has {plural(len(flat), 'LoRA factor')} flattened to one dimension, as FSDP stores them: "
            f"{first.name} is {format_shape(first.shape)}."
        )
        remedy = (
            f"Run {REPAIR} with --base to restore the shapes of these LoRA matrices. "
            f"If values are missing from some, {EXPORT_AGAIN.lower()}, with the full state dict gathered."
        )
        yield context.fault("error", Code.FLATTENED_SHARDS, message, remedy, modules, tensor=first.name)


def unpaired_factors(context: AdapterContext) -> Iterator[Fault]:
    """Report modules that lack A or B."""
    if unpaired := [module for module in context.adapter.modules if not (module.a and module.b)]:
        first = unpaired[0]
        message = f"{context.format_count(unpaired)} lack a LoRA factor: {first.path} has no {'B' if first.a else 'A'}."
        if context.adapter.is_peft_lora:
            message += " PEFT only warns, and uses zeros for a missing B and random values for a missing A."
        yield context.fault("error", Code.UNPAIRED_FACTOR, message, f"{EXPORT_AGAIN}.", unpaired)


def _is_grouped_convolution(module: LoraModule) -> bool:
    """Return whether B's rank divides A's, as in a grouped convolution, where each group gets a share of the rank."""
    a, b = module.factors
    return len(b.shape) > 2 and not a.shape[0] % b.shape[1]


def actual_rank(context: AdapterContext, module: LoraModule) -> float:
    """Return the rank that the module's tensors have: the number of rows in A divided by the number of experts.

    The number of experts is the base model's, if known. A fractional result means that A does not fit that number.
    """
    weight = context.base_weight(module.weight_name)
    return module.factors[0].shape[0] / (weight.layer_shape.experts or 1 if weight else module.experts)


def rank_mismatches(context: AdapterContext) -> Iterator[Fault]:
    """Report modules whose A and B differ in rank from each other, or from the config."""
    adapter = context.adapter
    matrices = [module for module in adapter.modules if module.has_matrices]
    if unequal := [module for module in matrices if not module.can_multiply and not _is_grouped_convolution(module)]:
        a, b = (format_shape(factor.shape) for factor in unequal[0].factors)
        message = (
            f"In {context.format_count(unequal)}, A and B have different ranks: in {unequal[0].path}, "
            f"A is {a} and B is {b}."
        )
        yield context.fault("error", Code.RANK_MISMATCH, message, f"{EXPORT_AGAIN}.", unequal)
    if wrong := [module for module in adapter.valid_modules if module.rank not in (None, actual_rank(context, module))]:
        message = (
            f"In {context.format_count(wrong)}, the tensors' rank differs from the config's: {wrong[0].path} has rank "
            f"{actual_rank(context, wrong[0]):g}, but the config says {wrong[0].rank}."
        )
        with_base = " with --base" if any(module.is_parameter for module in adapter.modules) else ""
        remedy = f"Run {REPAIR}{with_base} to correct the ranks. Check lora_alpha too: the config may be another run's."
        remedy = remedy if adapter.is_peft_lora else f"{EXPORT_AGAIN}."
        yield context.fault("error", Code.RANK_MISMATCH, message, remedy, wrong)


def vector_length_mismatch(context: AdapterContext) -> Iterator[Fault]:
    """Report the first DoRA magnitude or bias that does not have one value per output."""
    for module in context.adapter.valid_modules:
        for vector in filter(None, (module.magnitude, module.bias)):
            if vector.elements not in (0, outputs := module.layer_shape.outputs * module.experts):
                message = f"{vector.name} has {vector.elements:,} values, but its module has {outputs:,} outputs."
                remedy = f"{EXPORT_AGAIN}."
                yield context.fault("error", Code.VECTOR_MISMATCH, message, remedy, [module], tensor=vector.name)
                return
