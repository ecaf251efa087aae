"""The adapter checks. To add one, write a function that takes an `AdapterContext` and yields faults, and list it here.

Findings of the same severity are reported in the order of these lists. Fixes are in `repair/fixes.py`.
"""

from collections.abc import Callable, Iterator

from weighbridge.engine.adapters.checks.context import AdapterContext, Fault

from . import against_base, config, extra_weights, factors, names, saved_modules, targets, tokenizer, values, vocabulary

Rule = Callable[[AdapterContext], Iterator[Fault]]

_STRUCTURE_RULES: tuple[Rule, ...] = (
    names.wrong_tensor_names,
    names.spare_copies,
    names.unrecognised_tensors,
    config.missing_config,
    config.missing_fields,
    config.invalid_fields,
    config.unknown_fields,
    config.flag_mismatches,
    config.token_count_mismatch,
    config.base_altering_init,
    factors.empty_tensors,
    factors.flattened_factors,
    factors.unpaired_factors,
    factors.rank_mismatches,
    factors.vector_length_mismatch,
    saved_modules.missing_saved_modules,
    saved_modules.missing_trainable_tokens,
    against_base.nesting_mismatch,
    against_base.text_only_paths,
    against_base.modules_not_in_base,
    against_base.full_weights_not_in_base,
    against_base.shape_mismatches,
    against_base.other_base_model,
    vocabulary.resized_vocabulary,
    targets.untargeted_tensors,
    targets.targets_without_tensors,
    extra_weights.weights_beside_adapter,
)
"""The checks that need only tensor names, shapes and the config."""

_CONTENT_RULES: tuple[Rule, ...] = (
    values.untrained_modules,
    values.fp16_overflow,
    values.fp16_underflow,
    values.huge_updates,
    values.merge_overflow,
    values.merge_rounds_away,
    tokenizer.tokenizer_differences,
)
"""The checks that need the context's statistics, or the tokenizer files."""


def structure_faults(context: AdapterContext) -> list[Fault]:
    """Return the faults that tensor names, shapes and the config show, without reading any values."""
    return [fault for rule in _STRUCTURE_RULES for fault in rule(context)]


def all_faults(context: AdapterContext) -> list[Fault]:
    """Run every adapter check, and return the faults found.

    The checks on tensor values find nothing unless `measure_updates` has been run on the context.
    """
    return [fault for rule in (*_STRUCTURE_RULES, *_CONTENT_RULES) for fault in rule(context)]
