"""The config: what it lacks, and where it contradicts the tensors."""

import json
from collections.abc import Iterator

from weighbridge.engine.adapters.checks.case import EXPORT, REPAIR, Case, Fault
from weighbridge.engine.adapters.settings import FORMS, NEVER_NULL
from weighbridge.engine.api.codes import Code
from weighbridge.engine.checkpoints.weight_sets import ADAPTER_CONFIG
from weighbridge.engine.util.tables import table
from weighbridge.engine.util.units import some_of

_DEFAULTS = {"r": "a rank of 8", "lora_alpha": "an alpha of 8", "target_modules": "the architecture's usual targets"}


def missing_config(case: Case) -> Iterator[Fault]:
    adapter = case.adapter
    if (
        adapter.format == "peft"
        and "peft_type" not in adapter.settings.malformed
        and not adapter.config.get("peft_type")
    ):
        message = f"{ADAPTER_CONFIG} {'has no peft_type' if adapter.config else 'is missing or empty'}"
        flag = "" if adapter.settings.get("lora_alpha") else " with --alpha, which no tensor records,"
        remedy = f"Copy it from the training run's folder. Or {REPAIR.lower()}{flag} rebuilds it."
        message += ", so PEFT cannot load these weights."
        yield case.fault("error", Code.CONFIG_MISSING, message, remedy, adapter.modules, file=ADAPTER_CONFIG)
    elif adapter.format == "mlx" and adapter.settings.get("lora_alpha") is None:
        message = f"{ADAPTER_CONFIG} is missing or has no scale in lora_parameters, so MLX cannot load these weights."
        remedy = f"Copy it from the training run's folder, or {EXPORT.lower()}."
        yield case.fault("error", Code.CONFIG_MISSING, message, remedy, adapter.modules, file=ADAPTER_CONFIG)


def missing_fields(case: Case) -> Iterator[Fault]:
    adapter = case.adapter
    if not (adapter.is_peft_lora and adapter.settings.get("peft_type")):
        return
    absent = [key for key in _DEFAULTS if adapter.config.get(key) is None]
    if absent := [key for key in absent if key != "target_modules" or not adapter.config.get("target_parameters")]:
        message = f"The config has no {some_of(absent)}. PEFT silently takes {some_of([_DEFAULTS[k] for k in absent])}."
        flag = " with --alpha, the value that it was trained with," if "lora_alpha" in absent else ""
        remedy = f"{REPAIR}{flag} fills them in."
        yield case.fault("error", Code.CONFIG_FIELD_MISSING, message, remedy, adapter.modules, file=ADAPTER_CONFIG)


def malformed_fields(case: Case) -> Iterator[Fault]:
    adapter = case.adapter
    if not adapter.is_peft_lora:
        return
    settings, config = adapter.settings, adapter.config
    wrong = [f"{key} is {json.dumps(config[key])[:80]}, and should be {FORMS[key][0]}" for key in settings.malformed]
    nulls = [f"{key} cannot be null" for key in NEVER_NULL if config.get(key, True) is None]
    if isinstance(settings.get("target_modules"), str) and settings.get("layers_to_transform") is not None:
        wrong.append("layers_to_transform cannot go with a target_modules that is a string")
    elif settings.get("layers_pattern") and config.get("layers_to_transform") is None:
        wrong.append("layers_pattern needs layers_to_transform")
    if wrong or nulls:
        message = f"In the config, {'; '.join(wrong + nulls)}."
        remedy = f"Correct it, or {EXPORT.lower()}." if wrong else f"{REPAIR} leaves those fields out."
        yield case.fault("error", Code.BAD_CONFIG, message, remedy, adapter.modules, file=ADAPTER_CONFIG)


def unknown_fields(case: Case) -> Iterator[Fault]:
    if case.adapter.format != "peft":
        return
    known, method = table("peft"), case.adapter.settings.get("peft_type", "LORA")
    if method not in known["methods"]:
        message = f"PEFT {known['version']} has no method called {method}, and refuses the config."
        remedy = "Correct peft_type, or load it with the version of PEFT that trained it."
        yield case.fault("error", Code.CONFIG_FIELD_UNKNOWN, message, remedy, file=ADAPTER_CONFIG)
    elif method == "LORA" and (unknown := [key for key in case.adapter.config if key not in known["lora_fields"]]):
        message = f"PEFT {known['version']} does not know {some_of(unknown)}, and ignores it with a warning."
        remedy = "Do nothing, unless it is misspelt or the trainer relied on it. A repair keeps it."
        yield case.fault("note", Code.CONFIG_FIELD_UNKNOWN, message, remedy, file=ADAPTER_CONFIG)


def flag_mismatches(case: Case) -> Iterator[Fault]:
    adapter = case.adapter
    if not (adapter.is_peft_lora and adapter.settings.get("peft_type")):
        return
    able = [module for module in adapter.modules if not module.is_embedding]
    for code, flag, role, what, modules in (
        (Code.DORA_FLAG_MISMATCH, "use_dora", "magnitude", "DoRA's magnitudes", adapter.modules),
        (Code.BIAS_FLAG_MISMATCH, "lora_bias", "bias", "a bias on B", able),
    ):
        is_set, lacking = adapter.settings.get(flag), [module for module in modules if not getattr(module, role)]
        if wrong := lacking if is_set else [module for module in modules if getattr(module, role)]:
            message = (
                f"{flag} is {'true' if is_set else 'false'}, but {case.count(wrong)} {'lack' if is_set else 'have'} "
                f"{what}; the first is {wrong[0].path}. PEFT only warns, and computes something else."
            )
            remedy = f"{EXPORT}." if lacking else f"{REPAIR} sets {flag}."
            yield case.fault("error", code, message, remedy, wrong)


def token_rows(case: Case) -> Iterator[Fault]:
    for name, rows in case.adapter.token_rows.items():
        ids = case.adapter.settings.token_ids(name.removesuffix(".weight"))
        weight = case.weight_of(name)
        is_tied_copy = not ids and len(case.adapter.token_rows) > 1
        if rows.shape[:1] != (len(ids),) and not is_tied_copy and not (weight and weight.owner != weight.name):
            message = f"{rows.name} is {list(rows.shape)}, but trainable_token_indices lists {len(ids):,} for it."
            yield case.fault("error", Code.BAD_CONFIG, message, f"{EXPORT}.", file=ADAPTER_CONFIG, tensor=rows.name)
            return


def altered_base(case: Case) -> Iterator[Fault]:
    if name := case.adapter.settings.altered_base:
        message = (
            f"It was initialised with {name}, which changed the base's weights too. PEFT repeats that when it loads "
            "the adapter on the original base; a server or a plain merge does not, and is silently wrong."
        )
        remedy = (
            "To serve or merge it, repair it: `weighbridge repair --initial`, with the adapter as it was untrained."
        )
        remedy = "Use it on the base that LoftQ saved." if name == "loftq" else remedy
        yield case.fault("warning", Code.NEEDS_ALTERED_BASE, message, remedy, file=ADAPTER_CONFIG)


RULES = (
    missing_config,
    missing_fields,
    malformed_fields,
    unknown_fields,
    flag_mismatches,
    token_rows,
    altered_base,
)
