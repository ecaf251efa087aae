"""Mends what the rules find. A step gets a case with its fault, and gives the mended adapter and what it did."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from weighbridge.engine.adapters import keys
from weighbridge.engine.adapters.adapter import Adapter, Module
from weighbridge.engine.adapters.arrays import Array
from weighbridge.engine.adapters.checks import rules
from weighbridge.engine.adapters.checks.case import Case, in_layer
from weighbridge.engine.adapters.checks.rules.pairs import true_rank
from weighbridge.engine.adapters.formats import edited, with_arrays
from weighbridge.engine.adapters.settings import NEVER_NULL
from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.results.adapters import Edit
from weighbridge.engine.util.units import plural

from . import rewrites

Mended = tuple[Adapter, str] | None


def _clean_names(case: Case) -> Mended:
    adapter = case.adapter
    clean = {name: keys.parse(name).clean for name in adapter.tensors}
    if len(set(clean.values())) < len(clean):
        return None
    fields: dict[str, object] = {}
    for key in ("target_modules", "exclude_modules", "modules_to_save", "rank_pattern", "alpha_pattern"):
        if isinstance(value := adapter.settings.get(key), list):
            fields[key] = [keys.without_wrappers(entry) for entry in value]
        elif isinstance(value, dict):
            fields[key] = {keys.without_wrappers(entry): each for entry, each in value.items()}
    return _renamed(adapter, clean, **fields)


def _renamed(adapter: Adapter, names: dict[str, str], **fields: object) -> Mended:
    changed = [(old, new) for old, new in names.items() if old != new]
    arrays = [replace(array, name=names.get(name, name)) for name, array in adapter.tensors.items()]
    words = f"Rename {plural(len(changed), 'tensor')}, such as {changed[0][0]} to {changed[0][1]}." if changed else ""
    return (edited(adapter, arrays, **fields), words) if changed else None


def _drop_spares(case: Case) -> Mended:
    tensors = case.adapter.tensors
    kept = [array for name, array in tensors.items() if keys.parse(name).role != "spare"]
    return edited(case.adapter, kept), f"Leave out {plural(len(tensors) - len(kept), 'tensor')} that PEFT saved twice."


def _renest(case: Case) -> Mended:
    adapter, names = case.adapter, {}
    for name in adapter.tensors:
        path = keys.parse(name).path
        owners = (each for each in (path, f"{path}.weight") if each in case.misnested)
        if owner := next(owners, None) or next(
            (each for each in case.misnested if each.rpartition(".")[0] == path), None
        ):
            names[name] = name.replace(owner.rpartition(".")[0], case.misnested[owner].name.rpartition(".")[0], 1)
    if len({names.get(name, name) for name in adapter.tensors}) < len(adapter.tensors):
        return None
    if not (mended := _renamed(adapter, names)):
        return None
    # A pattern may have matched the old paths alone.
    pairs = list(zip(mended[0].modules, adapter.modules, strict=True))
    patterns = {
        key: {re.escape(new.path): getattr(old, own) for new, old in pairs if getattr(old, own) != getattr(new, own)}
        for key, own in (("rank_pattern", "rank"), ("alpha_pattern", "alpha"))
    }
    return edited(mended[0], **{k: v | adapter.settings.get(k, {}) for k, v in patterns.items() if v}), mended[1]


def _unflatten(case: Case) -> Mended:
    """Only where the base or another layer shows that no shard is missing."""
    whole = {in_layer(module.path, "*"): module.features for module in case.adapter.pairs}
    arrays: list[Array] = []
    for module in case.adapter.modules:
        weight = case.weight_of(module.weight_name)
        features = weight.features if weight else whole.get(in_layer(module.path, "*"))
        if module.can_multiply or not (features and module.a and module.b) or (weight and weight.kind == "conv"):
            continue
        rank = features.experts * (module.rank or module.a.elements // max(features.inputs, 1))
        shaped = [replace(module.a, shape=(rank, features.inputs)), replace(module.b, shape=(features.outputs, rank))]
        if [each.elements for each in shaped] == [module.a.elements, module.b.elements]:
            arrays += shaped
    return (
        (with_arrays(case.adapter, arrays), f"Reshape the factors of {plural(len(arrays) // 2, 'module')}.")
        if arrays
        else None
    )


def _fill_config(case: Case) -> Mended:
    adapter, get = case.adapter, case.adapter.settings.get
    has_parameters = any(module.path.endswith("experts") for module in adapter.modules)
    if get("lora_alpha") is None or not adapter.pairs or (has_parameters and not get("target_parameters")):
        return None
    whole = {
        name.rpartition(".")[0]
        for name, a in adapter.saved.items()
        if name.endswith(".weight") and "base_layer" not in a.name
    }
    found: dict[str, object] = {
        "peft_type": "LORA",
        "r": Counter(m.stored_rank for m in adapter.pairs).most_common(1)[0][0],
    }
    if not get("peft_type"):
        found |= {"modules_to_save": sorted(whole) or None, "fan_in_fan_out": rewrites.has_conv1d(case) or None}
        found["base_model_name_or_path"] = case.base and case.base.source.address
    found |= {} if get("target_parameters") else {"target_modules": rewrites.exact_targets(case)["target_modules"]}
    fields = {key: value for key, value in found.items() if get(key) is None and value is not None}
    assumed = "" if len(adapter.config) > 1 else " The scale is taken as alpha / r, not as rsLoRA's."
    return edited(adapter, **fields), f"Write {', '.join(fields)} into the config, from the tensors.{assumed}"


def _drop_nulls(case: Case) -> Mended:
    config = case.adapter.config
    if not (nulls := [key for key in NEVER_NULL if config.get(key, True) is None]):
        return None
    kept = {key: value for key, value in config.items() if key not in nulls}
    return edited(replace(case.adapter, config=kept)), f"Leave {', '.join(nulls)} out of the config, as null."


def _set_ranks(case: Case) -> Mended:
    ranks = {module.path: true_rank(case, module) for module in case.adapter.pairs}
    is_knowable = case.base or not any(module.is_parameter for module in case.adapter.pairs)  # It counts the experts.
    if not (ranks and is_knowable and all(rank.is_integer() for rank in ranks.values())):
        return None
    mended = edited(case.adapter, r=int(Counter(ranks.values()).most_common(1)[0][0]))

    def wrong(adapter: Adapter) -> list[Module]:
        return [module for module in adapter.pairs if ranks.get(module.path, module.rank) != module.rank]

    if not wrong(case.adapter):
        return None
    mended = min(case.adapter, mended, key=lambda adapter: len(wrong(adapter)))
    if exceptions := {re.escape(module.path): int(ranks[module.path]) for module in wrong(mended)}:
        older = {key: rank for key, rank in mended.settings.get("rank_pattern", {}).items() if key not in exceptions}
        mended = edited(mended, rank_pattern=exceptions | older)
    first = next(module for module in mended.pairs if module.path == wrong(case.adapter)[0].path)
    scale = f" Alpha stays {first.alpha:g}, for a scale of {first.scale:.4g}: confirm that." if first.scale else ""
    return (
        mended,
        f"Set the rank of {plural(len(wrong(case.adapter)), 'module')} to the tensors', such as {first.rank}.{scale}",
    )


def _set_flag(flag: str, role: str) -> Callable[[Case], Mended]:
    def step(case: Case) -> Mended:
        modules = [module for module in case.adapter.modules if role != "bias" or not module.is_embedding]
        have_it = all(getattr(module, role) for module in modules)
        return (edited(case.adapter, **{flag: True}), f"Set {flag}, as the tensors have it.") if have_it else None

    return step


def _retarget(case: Case) -> Mended:
    if case.base and len(case.fitted(case.adapter.modules)) < len(case.adapter.modules):
        return None
    words = f"Make the config select exactly the {plural(len(case.adapter.modules), 'module')} that have tensors."
    return edited(case.adapter, **rewrites.exact_targets(case)), words


_STEPS: Sequence[tuple[tuple[Code, ...], Callable[[Case], Mended]]] = (
    ((Code.WRAPPER_PREFIX, Code.BAD_ROOT_PREFIX, Code.ADAPTER_NAME_IN_KEY), _clean_names),
    ((Code.SPARE_COPIES,), _drop_spares),
    ((Code.NESTING_MISMATCH,), _renest),
    ((Code.FLATTENED_SHARDS,), _unflatten),
    ((Code.CONFIG_MISSING, Code.CONFIG_FIELD_MISSING), _fill_config),
    ((Code.BAD_CONFIG,), _drop_nulls),
    ((Code.RANK_MISMATCH,), _set_ranks),
    ((Code.DORA_FLAG_MISMATCH,), _set_flag("use_dora", "magnitude")),
    ((Code.BIAS_FLAG_MISMATCH,), _set_flag("lora_bias", "bias")),
    ((Code.UNTARGETED_TENSORS, Code.TARGET_WITHOUT_TENSORS, Code.TARGET_NOT_IN_BASE), _retarget),
)


def mend_structure(case: Case, alpha: float | None) -> tuple[Case, list[Edit]]:
    edits = []
    if not case.adapter.is_peft_lora:
        return case, []
    if alpha is not None and alpha != case.adapter.settings.get("lora_alpha"):
        case = replace(case, adapter=edited(case.adapter, lora_alpha=alpha))
        edits.append(Edit("alpha", f"Set lora_alpha to {alpha:g}, as given."))
    found = _fixable_codes(case)
    for codes, step in _STEPS:
        if (code := next((code for code in codes if code in found), None)) and (mended := step(case)):
            case = replace(case, adapter=mended[0])
            edits.append(Edit(code, mended[1]))
            found = _fixable_codes(case)
    return case, edits


def _fixable_codes(case: Case) -> set[Code]:
    return {fault.finding.code for fault in rules.of_structure(case) if fault.finding.has(Trait.FIXED_BY_REPAIR)}
