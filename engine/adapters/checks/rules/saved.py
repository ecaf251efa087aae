"""Whole modules that were trained beside the LoRA, or should have been saved with it."""

from collections.abc import Iterator

from weighbridge.engine.adapters.base.base_model import Base
from weighbridge.engine.adapters.checks.case import EXPORT, Case, Fault
from weighbridge.engine.adapters.settings import TASK_HEADS
from weighbridge.engine.api.codes import Code
from weighbridge.engine.util.units import some_of

_IN_EVERY_LM = ("lm_head", "embed_tokens")


def _is_head(name: str) -> bool:
    return not {*TASK_HEADS, "pooler"}.isdisjoint(name.split("."))


def _against(case: Case, base: Base) -> Iterator[Fault]:
    held = {weight.name for name in case.adapter.saved if (weight := case.weight_of(name))}
    absent = [name for name in base.weights if name not in held]
    if lost := [name for name in absent if case.adapter.settings.saves(name.rpartition(".")[0])]:
        message = f"modules_to_save takes in {some_of(lost)}, which the file lacks. PEFT raises a KeyError."
        yield case.fault("error", Code.SAVED_MODULE_MISSING, message, f"{EXPORT}.")
    elif random := [name for name in absent if name in base.unstored and _is_head(name)]:
        message = f"{base.class_name} needs {some_of(random)}, which neither the base nor the adapter has. "
        message += "It would be random, and another on every load."
        yield case.fault("error", Code.SAVED_MODULE_MISSING, message, "Retrain, with that module in modules_to_save.")


def _by_names(case: Case) -> Iterator[Fault]:
    """PEFT passes over an entry that names no module, and only the base could say whether one does."""
    adapter, names = case.adapter, [f".{name}" for name in case.adapter.saved]
    lost = [e for e in adapter.settings.get("modules_to_save", ()) if not any(f".{e}." in name for name in names)]
    if any(map(_is_head, names)):
        lost = [entry for entry in lost if entry not in TASK_HEADS]
    if lost:
        is_certain = not names or any(entry in _IN_EVERY_LM for entry in lost)
        message = f"modules_to_save lists {some_of(lost)}, which the file lacks. If the base has it, PEFT raises."
        remedy = f"{EXPORT}." if is_certain else "Check it with --base."
        yield case.fault("error" if is_certain else "warning", Code.SAVED_MODULE_MISSING, message, remedy)


def missing_modules(case: Case) -> Iterator[Fault]:
    if case.adapter.is_peft_lora:
        yield from _against(case, case.base) if case.base and case.base.is_exact else _by_names(case)


def missing_tokens(case: Case) -> Iterator[Fault]:
    adapter = case.adapter
    if adapter.is_peft_lora and adapter.settings.get("trainable_token_indices") and not adapter.token_rows:
        message = "The config lists trainable tokens, which the file lacks. PEFT raises a KeyError."
        yield case.fault("error", Code.SAVED_MODULE_MISSING, message, f"{EXPORT}.")


RULES = (missing_modules, missing_tokens)
