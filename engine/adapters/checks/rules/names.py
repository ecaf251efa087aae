"""Checks of tensor names. PEFT only warns about a name that it cannot match, and runs without that tensor."""

from collections import defaultdict
from collections.abc import Iterator

from weighbridge.engine.adapters import keys
from weighbridge.engine.adapters.checks.context import EXPORT_AGAIN, REPAIR, AdapterContext, Fault
from weighbridge.engine.api.codes import Code
from weighbridge.engine.util.units import abbreviated_list, plural

_NAME_PROBLEMS = {
    Code.WRAPPER_PREFIX: "contain a wrapper's prefix, left by torch.compile, DDP, FSDP or a training loop",
    Code.BAD_ROOT_PREFIX: f'do not have "{keys.PEFT_PREFIX}" exactly once, at the start',
    Code.ADAPTER_NAME_IN_KEY: "contain the adapter's name, which PEFT inserts a second time on loading",
}


def correct_names(context: AdapterContext) -> dict[str, str]:
    """Map each tensor's name to the one under which PEFT would load it."""
    names = {}
    for name in context.adapter.tensors:
        key = keys.parse(name)
        kept = key.outer_prefix if key.outer_prefix in context.submodel_prefixes else ""
        names[name] = keys.PEFT_PREFIX + kept + key.correct_name.removeprefix(keys.PEFT_PREFIX)
    return names


def dropped_prefixes(context: AdapterContext) -> list[str]:
    """List the prefixes outside PEFT's own that `correct_names` leaves out. Several of them mean several models."""
    prefixes = {keys.parse(name).outer_prefix for name in context.adapter.tensors}
    return sorted(prefixes - context.submodel_prefixes - {""})


def wrong_tensor_names(context: AdapterContext) -> Iterator[Fault]:
    """Report tensor names that differ from what PEFT would have saved, with one fault for each cause."""
    adapter = context.adapter
    if not adapter.is_peft_lora:
        return
    parsed = {name: keys.parse(name) for name in adapter.tensors}
    if not any(key.faults for key in parsed.values()):
        return
    corrected = correct_names(context)
    if len(prefixes := dropped_prefixes(context)) > 1:
        remedy = (
            f"The tensors belong to several models: {abbreviated_list([each.rstrip('.') for each in prefixes])}. "
            f"If those are parts of one base model, run {REPAIR} with --base. If not, export each adapter by itself."
        )
    elif len(set(corrected.values())) < len(corrected):
        remedy = f"Renaming would give two tensors the same name. {EXPORT_AGAIN}, with no other adapter in the file."
    else:
        remedy = f"Run {REPAIR} to rename them."
    names_by_code = defaultdict(list)
    for name, key in parsed.items():
        for code in key.faults:
            names_by_code[code].append(name)
    for code, names in names_by_code.items():
        message = (
            f"{len(names):,} of {plural(len(parsed), 'tensor name')} {_NAME_PROBLEMS[code]}: {names[0]} should be "
            f"{corrected[names[0]]}. PEFT only warns, and runs without those tensors."
        )
        modules = [each for each in adapter.modules if any(code in parsed[array.name].faults for array in each.arrays)]
        yield context.fault("error", code, message, remedy, modules, tensor=names[0])


def spare_copies(context: AdapterContext) -> Iterator[Fault]:
    """Note the duplicates of `modules_to_save` weights that PEFT sometimes saves."""
    if not context.adapter.is_peft_lora:
        return
    if names := [name for name in context.adapter.tensors if keys.parse(name).role == "spare_copy"]:
        message = (
            f"The file holds duplicate tensors, which PEFT does not need and may warn about: {abbreviated_list(names)}."
        )
        remedy = f"No action is needed. {REPAIR} removes them."
        yield context.fault("note", Code.SPARE_COPIES, message, remedy, tensor=names[0])


def unrecognised_tensors(context: AdapterContext) -> Iterator[Fault]:
    """Note the tensors that are not plain LoRA, and that were therefore only scanned for NaN and Inf."""
    adapter = context.adapter
    if method := adapter.settings.other_method:
        message = (
            f"The adapter's method is {method}, not plain LoRA. Its files and values were checked, but not its tensor "
            "names, shapes or config."
        )
        yield context.fault("note", Code.METHOD_UNCHECKED, message, "Load the adapter in PEFT, and read any warnings.")
    elif names := adapter.unrecognised:
        message = (
            f"The adapter has {plural(len(names), 'tensor')} other than plain LoRA factors, of which only the values "
            f"were checked: {abbreviated_list(names)}."
        )
        remedy = "Try the adapter in the program that it was made for."
        yield context.fault("note", Code.METHOD_UNCHECKED, message, remedy, tensor=names[0])
