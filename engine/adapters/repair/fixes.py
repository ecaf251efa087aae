"""Fixes for the faults in an adapter's tensor names, shapes and config.

To add one, write a function that takes the `AdapterContext` and returns a `Fixed`, or None if it cannot fix this
adapter, and list it in `FIXES` with the codes that call for it.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from weighbridge.engine.adapters import keys
from weighbridge.engine.adapters.adapter import Adapter, LoraModule
from weighbridge.engine.adapters.arrays import LazyArray
from weighbridge.engine.adapters.checks import rules
from weighbridge.engine.adapters.checks.context import AdapterContext, layer_template
from weighbridge.engine.adapters.checks.rules.factors import actual_rank
from weighbridge.engine.adapters.checks.rules.names import correct_names, dropped_prefixes
from weighbridge.engine.adapters.formats import edited, with_arrays
from weighbridge.engine.adapters.settings import null_fields
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.results.adapters import Edit
from weighbridge.engine.util.units import plural

from .rewrites import exact_target_fields


class Fixed(NamedTuple):
    """An adapter after one fix, and a sentence that tells the user what the fix changes."""

    adapter: Adapter
    description: str


def _correct_tensor_names(context: AdapterContext) -> Fixed | None:
    """Give every tensor the name that PEFT would have saved, and remove wrapper prefixes from the config too."""
    if len(dropped := dropped_prefixes(context)) > 1:
        return None
    adapter = context.adapter
    fields: dict[str, object] = {}
    for key in ("target_modules", "exclude_modules", "modules_to_save", "rank_pattern", "alpha_pattern"):
        if isinstance(value := adapter.settings.get(key), list):
            fields[key] = [keys.without_wrappers(entry) for entry in value]
        elif isinstance(value, dict):
            fields[key] = {keys.without_wrappers(entry): number for entry, number in value.items()}
    fixed = _rename_tensors(adapter, correct_names(context), **fields)
    if fixed and dropped and not context.base:
        assumption = f"This assumes that the base model has no module {dropped[0].rstrip('.')}: give --base to be sure."
        return Fixed(fixed.adapter, f"{fixed.description} {assumption}")
    return fixed


def _rename_tensors(adapter: Adapter, new_names: dict[str, str], **fields: object) -> Fixed | None:
    """Rename tensors and set config fields. Return None if no name changes, or if two tensors would share a name."""
    renamed = [(old, new) for old, new in new_names.items() if old != new]
    arrays = [replace(array, name=new_names.get(name, name)) for name, array in adapter.tensors.items()]
    if not renamed or len({array.name for array in arrays}) < len(arrays):
        return None
    description = f"Rename {plural(len(renamed), 'tensor')}, such as {renamed[0][0]} to {renamed[0][1]}."
    return Fixed(edited(adapter, arrays, **fields), description)


def _remove_spare_copies(context: AdapterContext) -> Fixed:
    tensors = context.adapter.tensors
    kept = [array for name, array in tensors.items() if keys.parse(name).role != "spare_copy"]
    return Fixed(edited(context.adapter, kept), f"Remove {plural(len(tensors) - len(kept), 'duplicate tensor')}.")


def _correct_nesting(context: AdapterContext) -> Fixed | None:
    """Rename the misnested tensors to the base model's module paths, keeping each module's rank and alpha."""
    adapter, misnested, new_names = context.adapter, context.misnested_weights, {}
    for name in adapter.tensors:
        path = keys.parse(name).path
        weight_name = next((each for each in (path, f"{path}.weight") if each in misnested), None)
        if weight_name := weight_name or next((each for each in misnested if each.rpartition(".")[0] == path), None):
            old_path, new_path = (each.rpartition(".")[0] for each in (weight_name, misnested[weight_name].name))
            new_names[name] = name.replace(old_path, new_path, 1)
    if not (fixed := _rename_tensors(adapter, new_names)):
        return None
    # An entry of rank_pattern or alpha_pattern may have matched only the old paths.
    fields = {}
    for key, attribute in (("rank_pattern", "rank"), ("alpha_pattern", "alpha")):
        lost_values = {
            re.escape(new.path): getattr(old, attribute)
            for new, old in zip(fixed.adapter.modules, adapter.modules, strict=True)
            if getattr(old, attribute) != getattr(new, attribute)
        }
        if lost_values:
            fields[key] = lost_values | adapter.settings.get(key, {})
    return Fixed(edited(fixed.adapter, **fields), fixed.description)


def _reshape_flat_factors(context: AdapterContext) -> Fixed | None:
    """Reshape flattened factors into matrices, where the base model or another layer shows that they are complete."""
    known_shapes = {layer_template(module.path): module.layer_shape for module in context.adapter.valid_modules}
    arrays: list[LazyArray] = []
    for module in context.adapter.modules:
        weight = context.base_weight(module.weight_name)
        shape = weight.layer_shape if weight else known_shapes.get(layer_template(module.path))
        if module.can_multiply or not (shape and module.a and module.b) or (weight and weight.kind == "conv"):
            continue
        rank = shape.experts * (module.rank or module.a.elements // max(shape.inputs, 1))
        a, b = replace(module.a, shape=(rank, shape.inputs)), replace(module.b, shape=(shape.outputs, rank))
        if (a.elements, b.elements) == (module.a.elements, module.b.elements):
            arrays += [a, b]
    if not arrays:
        return None
    description = f"Reshape the flattened factors of {plural(len(arrays) // 2, 'module')} into matrices."
    return Fixed(with_arrays(context.adapter, arrays), description)


def _fill_in_config(context: AdapterContext) -> Fixed | None:
    """Infer the missing config fields from the tensors. `lora_alpha` and `target_parameters` cannot be inferred."""
    adapter, settings = context.adapter, context.adapter.settings
    has_fused_experts = any(module.path.endswith("experts") for module in adapter.modules)
    lacks_target_parameters = has_fused_experts and not settings.get("target_parameters")
    if settings.get("lora_alpha") is None or not adapter.valid_modules or lacks_target_parameters:
        return None
    inferred: dict[str, object] = {
        "peft_type": "LORA",
        "r": Counter(module.stored_rank for module in adapter.valid_modules).most_common(1)[0][0],
    }
    if not settings.get("peft_type"):
        saved_modules = {
            name.rpartition(".")[0]
            for name, array in adapter.full_weights.items()
            if name.endswith(".weight") and "base_layer" not in array.name
        }
        inferred["modules_to_save"] = sorted(saved_modules) or None
        inferred["fan_in_fan_out"] = _adapts_conv1d(context) or None
        inferred["base_model_name_or_path"] = context.base and context.base.source.address
    if not settings.get("target_parameters"):
        inferred["target_modules"] = exact_target_fields(context)["target_modules"]
    fields = {key: value for key, value in inferred.items() if settings.get(key) is None and value is not None}
    description = f"Add {', '.join(fields)} to the config, as inferred from the tensors."
    if len(adapter.config) <= 1:
        description += " This assumes the standard scale of alpha / r, and not rsLoRA's."
    return Fixed(edited(adapter, **fields), description)


def _adapts_conv1d(context: AdapterContext) -> bool:
    """Return whether the adapter is for GPT-2's Conv1D layers, which need `fan_in_fan_out`."""
    if context.base:
        return any(weight.kind == "conv1d" for _, weight in context.with_base_weights(context.adapter.modules))
    return any(  # GPT-2's c_attn computes the queries, keys and values together.
        module.path.endswith(".c_attn") and module.layer_shape.outputs == 3 * module.layer_shape.inputs
        for module in context.adapter.valid_modules
    )


def _remove_null_fields(context: AdapterContext) -> Fixed | None:
    if not (nulls := null_fields(context.adapter.config)):
        return None
    config = {key: value for key, value in context.adapter.config.items() if key not in nulls}
    description = f"Remove the config fields that cannot be null: {', '.join(nulls)}."
    return Fixed(edited(replace(context.adapter, config=config)), description)


def _correct_ranks(context: AdapterContext) -> Fixed | None:
    """Set `r` and `rank_pattern` to the tensors' ranks. Fused experts need the base model, which gives their number."""
    original = context.adapter
    ranks = {module.path: actual_rank(context, module) for module in original.valid_modules}
    are_ranks_known = context.base or not any(module.is_parameter for module in original.valid_modules)
    if not (ranks and are_ranks_known and all(rank.is_integer() for rank in ranks.values())):
        return None

    def with_wrong_rank(adapter: Adapter) -> list[LoraModule]:
        return [module for module in adapter.valid_modules if ranks.get(module.path, module.rank) != module.rank]

    if not (wrong := with_wrong_rank(original)):
        return None
    with_commonest_rank = edited(original, r=int(Counter(ranks.values()).most_common(1)[0][0]))
    fixed = min(original, with_commonest_rank, key=lambda adapter: len(with_wrong_rank(adapter)))
    if exceptions := {re.escape(module.path): int(ranks[module.path]) for module in with_wrong_rank(fixed)}:
        kept = {key: rank for key, rank in fixed.settings.get("rank_pattern", {}).items() if key not in exceptions}
        fixed = edited(fixed, rank_pattern=exceptions | kept)
    first = next(module for module in fixed.valid_modules if module.path == wrong[0].path)
    description = (
        f"Set the config's rank for {plural(len(wrong), 'module')} to the tensors' rank, such as {first.rank}."
    )
    if first.scale:
        description += (
            f" Alpha stays {first.alpha:g}, which gives a LoRA scale of {first.scale:.4g}. Check that the training "
            "run used this alpha."
        )
    return Fixed(fixed, description)


def _switch_on_flag(flag: str, role: str, context: AdapterContext) -> Fixed | None:
    """Return the adapter with the config's `flag` set to true, or None if the tensors do not justify that.

    `role` is the field of `LoraModule` that the flag calls for, such as `bias`. Every module that can have that tensor
    must have it.
    """
    modules = [module for module in context.adapter.modules if role != "bias" or not module.is_embedding]
    if not all(getattr(module, role) for module in modules):
        return None
    return Fixed(edited(context.adapter, **{flag: True}), f"Set {flag} to true, to match the tensors.")


def _correct_targets(context: AdapterContext) -> Fixed | None:
    modules = context.adapter.modules
    if context.base and len(context.with_base_weights(modules)) < len(modules):
        return None
    description = f"Make the config select exactly the {plural(len(modules), 'module')} that have tensors."
    return Fixed(edited(context.adapter, **exact_target_fields(context)), description)


FIXES: dict[tuple[Code, ...], Callable[[AdapterContext], Fixed | None]] = {
    (Code.WRAPPER_PREFIX, Code.BAD_ROOT_PREFIX, Code.ADAPTER_NAME_IN_KEY): _correct_tensor_names,
    (Code.SPARE_COPIES,): _remove_spare_copies,
    (Code.NESTING_MISMATCH,): _correct_nesting,
    (Code.FLATTENED_SHARDS,): _reshape_flat_factors,
    (Code.CONFIG_MISSING, Code.CONFIG_FIELD_MISSING): _fill_in_config,
    (Code.BAD_CONFIG,): _remove_null_fields,
    (Code.RANK_MISMATCH,): _correct_ranks,
    (Code.DORA_FLAG_MISMATCH,): partial(_switch_on_flag, "use_dora", "magnitude"),
    (Code.BIAS_FLAG_MISMATCH,): partial(_switch_on_flag, "lora_bias", "bias"),
    (Code.UNTARGETED_TENSORS, Code.TARGET_WITHOUT_TENSORS, Code.TARGET_NOT_IN_BASE): _correct_targets,
}
"""Each fix runs, in this order, if the adapter has one of its codes. Later fixes rely on correct names and shapes."""


def fix_structure(context: AdapterContext, alpha: float | None) -> tuple[AdapterContext, list[Edit]]:
    """Set `lora_alpha` if one is given, and apply every fix that the adapter needs. Return the result and the edits."""
    if not context.adapter.is_peft_lora:
        return context, []
    edits = []
    if alpha is not None and alpha != context.adapter.settings.get("lora_alpha"):
        context = replace(context, adapter=edited(context.adapter, lora_alpha=alpha))
        edits.append(Edit("alpha", f"Set lora_alpha to the given value, {alpha:g}."))
    present = _fault_codes(context)
    for codes, fix in FIXES.items():
        if (code := next((code for code in codes if code in present), None)) and (fixed := fix(context)):
            context = replace(context, adapter=fixed.adapter)
            edits.append(Edit(code, fixed.description))
            present = _fault_codes(context)
    return context, edits


def _fault_codes(context: AdapterContext) -> set[Code]:
    return {fault.finding.code for fault in rules.structure_faults(context)}
