"""Checks of adapter_config.json: missing or invalid fields, and fields that contradict the tensors."""

import json
from collections.abc import Iterator

from weighbridge.engine.adapters.checks.context import EXPORT_AGAIN, REPAIR, AdapterContext, Fault
from weighbridge.engine.adapters.settings import FIELD_TYPES, null_fields
from weighbridge.engine.api.codes import Code
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG
from weighbridge.engine.util.tables import load_table
from weighbridge.engine.util.units import abbreviated_list

_PEFT_DEFAULTS = {
    "r": "a rank of 8",
    "lora_alpha": "an alpha of 8",
    "target_modules": "the architecture's default target modules",
}


def missing_config(context: AdapterContext) -> Iterator[Fault]:
    """Report a config that is absent, or that lacks the one field without which nothing can load the adapter."""
    adapter, settings = context.adapter, context.adapter.settings
    if adapter.format == "peft" and "peft_type" not in settings.invalid_fields and not adapter.config.get("peft_type"):
        problem = "has no peft_type" if adapter.config else "is missing or empty"
        message = f"{ADAPTER_CONFIG} {problem}, so PEFT cannot load these weights."
        remedy = f"Copy the config from the training run's folder, or run {REPAIR} to rebuild it from the tensors."
        if not settings.get("lora_alpha"):
            remedy += (
                " The repair needs the training run's lora_alpha: give it with --alpha, since no tensor records it."
            )
        yield context.fault("error", Code.CONFIG_MISSING, message, remedy, adapter.modules, file=ADAPTER_CONFIG)
    elif adapter.format == "mlx" and settings.get("lora_alpha") is None:
        message = f"{ADAPTER_CONFIG} is missing or has no scale in lora_parameters, so MLX cannot load these weights."
        remedy = f"Copy the config from the training run's folder, or {EXPORT_AGAIN.lower()}."
        yield context.fault("error", Code.CONFIG_MISSING, message, remedy, adapter.modules, file=ADAPTER_CONFIG)


def missing_fields(context: AdapterContext) -> Iterator[Fault]:
    """Report a config without a rank, an alpha or targets, for which PEFT would silently use its defaults."""
    adapter = context.adapter
    if not (adapter.is_peft_lora and adapter.settings.get("peft_type")):
        return
    absent = [key for key in _PEFT_DEFAULTS if adapter.config.get(key) is None]
    if absent := [key for key in absent if key != "target_modules" or not adapter.config.get("target_parameters")]:
        defaults = abbreviated_list([_PEFT_DEFAULTS[key] for key in absent])
        message = f"The config has no {abbreviated_list(absent)}. PEFT silently uses {defaults}."
        remedy = f"Run {REPAIR} to fill in the missing fields."
        if "lora_alpha" in absent:
            remedy += " The repair needs the training run's lora_alpha: give it with --alpha."
        yield context.fault("error", Code.CONFIG_FIELD_MISSING, message, remedy, adapter.modules, file=ADAPTER_CONFIG)


def invalid_fields(context: AdapterContext) -> Iterator[Fault]:
    """Report fields of the wrong type, fields that must not be null, and combinations that PEFT refuses."""
    adapter = context.adapter
    if not adapter.is_peft_lora:
        return
    settings, config = adapter.settings, adapter.config
    problems = [
        f"{key} is {json.dumps(config[key])[:80]}, and should be {FIELD_TYPES[key].description}"
        for key in settings.invalid_fields
    ]
    nulls = [f"{key} cannot be null" for key in null_fields(config)]
    if isinstance(settings.get("target_modules"), str) and settings.get("layers_to_transform") is not None:
        problems.append("layers_to_transform cannot be used when target_modules is a string")
    elif settings.get("layers_pattern") and config.get("layers_to_transform") is None:
        problems.append("layers_pattern needs layers_to_transform")
    if problems or nulls:
        message = f"In the config, {'; '.join(problems + nulls)}."
        if problems:
            remedy = f"Correct the config, or {EXPORT_AGAIN.lower()}."
        else:
            remedy = f"Run {REPAIR} to remove the null fields."
        yield context.fault("error", Code.BAD_CONFIG, message, remedy, adapter.modules, file=ADAPTER_CONFIG)


def unknown_fields(context: AdapterContext) -> Iterator[Fault]:
    """Report a method or config fields that the PEFT version in `resources/peft.toml` does not know."""
    if context.adapter.format != "peft":
        return
    peft, method = load_table("peft"), context.adapter.settings.get("peft_type", "LORA")
    if method not in peft["methods"]:
        message = f"PEFT {peft['version']} has no method called {method}, and refuses the config."
        remedy = "Correct peft_type, or load the adapter with the version of PEFT that trained it."
        yield context.fault("error", Code.CONFIG_FIELD_UNKNOWN, message, remedy, file=ADAPTER_CONFIG)
    elif method == "LORA" and (unknown := [key for key in context.adapter.config if key not in peft["lora_fields"]]):
        message = (
            f"The config has fields that PEFT {peft['version']} ignores with a warning: {abbreviated_list(unknown)}."
        )
        remedy = "No action is needed, unless a field is misspelt or training relied on it. A repair keeps such fields."
        yield context.fault("note", Code.CONFIG_FIELD_UNKNOWN, message, remedy, file=ADAPTER_CONFIG)


def flag_mismatches(context: AdapterContext) -> Iterator[Fault]:
    """Report a `use_dora` or `lora_bias` flag that disagrees with the tensors in the file."""
    adapter = context.adapter
    if not (adapter.is_peft_lora and adapter.settings.get("peft_type")):
        return
    non_embeddings = [module for module in adapter.modules if not module.is_embedding]
    for code, flag, role, description, modules in (
        (Code.DORA_FLAG_MISMATCH, "use_dora", "magnitude", "a DoRA magnitude vector", adapter.modules),
        (Code.BIAS_FLAG_MISMATCH, "lora_bias", "bias", "a lora_B bias", non_embeddings),
    ):
        is_set, lacking = adapter.settings.get(flag), [module for module in modules if not getattr(module, role)]
        if wrong := lacking if is_set else [module for module in modules if getattr(module, role)]:
            message = (
                f"{flag} is {'true' if is_set else 'false'}, but {context.format_count(wrong)} "
                f"{'lack' if is_set else 'have'} {description}; the first is {wrong[0].path}. "
                "PEFT only warns, and its output differs from the trained model's."
            )
            remedy = f"{EXPORT_AGAIN}." if lacking else f"Run {REPAIR} to set {flag}."
            yield context.fault("error", code, message, remedy, wrong)


def token_count_mismatch(context: AdapterContext) -> Iterator[Fault]:
    """Report trainable-token rows whose number differs from that of `trainable_token_indices`."""
    for name, rows in context.adapter.token_rows.items():
        ids, weight = context.adapter.settings.trainable_token_ids(name), context.base_weight(name)
        is_tied_copy = (not ids and len(context.adapter.token_rows) > 1) or (weight and weight.is_tied_copy)
        if rows.shape[:1] != (len(ids),) and not is_tied_copy:
            message = (
                f"{rows.name} has the shape {list(rows.shape)}, but should have one row for each of the "
                f"{len(ids):,} ids in trainable_token_indices."
            )
            remedy = f"{EXPORT_AGAIN}."
            yield context.fault("error", Code.BAD_CONFIG, message, remedy, file=ADAPTER_CONFIG, tensor=rows.name)
            return


def base_altering_init(context: AdapterContext) -> Iterator[Fault]:
    """Warn about an initialisation, such as PiSSA, that also changed the base model's weights."""
    if method := context.adapter.settings.base_altering_init:
        message = (
            f"The adapter was initialised with {method}, which also changed the base model's weights. PEFT repeats "
            "that change when it loads the adapter on the original base. A serving runtime or a plain merge does not, "
            "and silently gives wrong output."
        )
        if method == "loftq":
            remedy = "Use the adapter with the base model that LoftQ saved."
        else:
            remedy = f"To serve or merge it, run {REPAIR} with --initial and the adapter as saved before training."
        yield context.fault("warning", Code.NEEDS_ALTERED_BASE, message, remedy, file=ADAPTER_CONFIG)
