"""Checks that the weights which were trained in full, beside the LoRA, are in the adapter's file."""

from collections.abc import Iterator

from weighbridge.engine.adapters.base.base_model import BaseModel
from weighbridge.engine.adapters.checks.context import EXPORT_AGAIN, AdapterContext, Fault
from weighbridge.engine.adapters.settings import TASK_HEADS, in_task_head
from weighbridge.engine.api.codes import Code
from weighbridge.engine.util.units import abbreviated_list

_IN_EVERY_LANGUAGE_MODEL = ("lm_head", "embed_tokens")


def missing_saved_modules(context: AdapterContext) -> Iterator[Fault]:
    """Report an entry of `modules_to_save`, or a task head, whose weights the file lacks."""
    if not context.adapter.is_peft_lora:
        return
    if context.base and context.base.has_exact_names:
        yield from _missing_according_to_base(context, context.base)
    else:
        yield from _missing_according_to_config(context)


def missing_trainable_tokens(context: AdapterContext) -> Iterator[Fault]:
    """Report a config that lists trainable tokens when the file has no rows for them."""
    adapter = context.adapter
    if adapter.is_peft_lora and adapter.settings.get("trainable_token_indices") and not adapter.token_rows:
        message = "The config lists trainable tokens, but the file has no weights for them. PEFT raises a KeyError."
        yield context.fault("error", Code.SAVED_MODULE_MISSING, message, f"{EXPORT_AGAIN}.")


def _is_task_head(name: str) -> bool:
    return in_task_head(name) or "pooler" in name.split(".")


def _missing_according_to_base(context: AdapterContext, base: BaseModel) -> Iterator[Fault]:
    saved = {weight.name for name in context.adapter.full_weights if (weight := context.base_weight(name))}
    unsaved = [name for name in base.weights if name not in saved]
    if missing := [name for name in unsaved if context.adapter.settings.is_in_modules_to_save(name.rpartition(".")[0])]:
        message = (
            f"modules_to_save covers {abbreviated_list(missing)}, which the adapter's file lacks. "
            "PEFT raises a KeyError."
        )
        yield context.fault("error", Code.SAVED_MODULE_MISSING, message, f"{EXPORT_AGAIN}.")
    elif any(map(in_task_head, base.weights)) and (  # Without a head, nothing uses a pooler's output.
        uninitialised := [name for name in unsaved if name in base.missing_from_files and _is_task_head(name)]
    ):
        message = (
            f"{base.class_name} needs {abbreviated_list(uninitialised)}, "
            "which neither the base model nor the adapter has. "
            "Those weights would get new random values on every load."
        )
        remedy = "Retrain, with that module in modules_to_save."
        yield context.fault("error", Code.SAVED_MODULE_MISSING, message, remedy)


def _missing_according_to_config(context: AdapterContext) -> Iterator[Fault]:
    """Report entries of `modules_to_save` that have no tensors in the adapter's file, judging by the config alone.

    PEFT ignores an entry that matches no module of the base model. The fault is therefore only a warning when the base
    model may lack the module.
    """
    names = [f".{name}" for name in context.adapter.full_weights]
    entries = context.adapter.settings.get("modules_to_save", ())
    missing = [entry for entry in entries if not any(f".{entry}." in name for name in names)]
    if any(map(_is_task_head, names)):
        missing = [entry for entry in missing if entry not in TASK_HEADS]
    if missing:
        is_certain = not names or any(entry in _IN_EVERY_LANGUAGE_MODEL for entry in missing)
        message = (
            f"modules_to_save lists {abbreviated_list(missing)}, which the adapter's file lacks. "
            "If the base model has such a "
            "module, PEFT fails to load the adapter."
        )
        remedy = f"{EXPORT_AGAIN}." if is_certain else "Check the adapter with --base to find out."
        yield context.fault("error" if is_certain else "warning", Code.SAVED_MODULE_MISSING, message, remedy)
