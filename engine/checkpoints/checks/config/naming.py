"""Reports, in one finding, a model whose tensors are all there, but under names that no loader looks for."""

from collections.abc import Iterator, Mapping

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.corrections import Outcome, Renaming
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.wrappers import Unwrapping
from weighbridge.engine.util.units import abbreviated_list, plural

from .trial import Trial, is_needed

_ADAPTER_IS_GONE = "No adapter tensor is stored, so the weights have its training only if it was merged into them."
_SAVE_WITH_PEFT = "Load these tensors into the PEFT model, and save it with `save_pretrained`, or merge it there."


def with_nesting_corrected(checkpoint: Checkpoint, renames: Mapping[str, str]) -> dict[str, str]:
    """Extend the trial load's `renames` to the tensors that it was not shown, or that the model has no use for.

    A quantised layer's scales follow its weight. A prefix that every tensor has, and that goes, goes from them all.
    """
    if not renames:
        return {}
    modules = {old.rpartition(".")[0]: new.rpartition(".")[0] for old, new in renames.items()}
    old, new = next(iter(renames.items()))
    prefix = old.removesuffix(new) if old.endswith(f".{new}") else ""
    prefix = prefix if all(name.startswith(prefix) for name in checkpoint.by_name) else ""

    def corrected(name: str) -> str:
        module = name.partition(".weight")[0] if ".weight" in name else name.rpartition(".")[0]
        if name not in renames and modules.get(module):
            return modules[module] + name.removeprefix(module)
        return renames.get(name) or name.removeprefix(prefix)

    return {name: new for name in checkpoint.by_name if (new := corrected(name)) != name}


def naming_fault(checkpoint: Checkpoint, unwrapping: Unwrapping, nesting: Mapping[str, str]) -> Iterator[Outcome]:
    """Report the wrappers in the stored names, and the `nesting` that is still wrong once they are taken off."""
    set_aside = unwrapping.updates | unwrapping.spares
    plain = {name: unwrapping.renames.get(name, name) for name in checkpoint.by_name if name not in set_aside}
    renames = {old: right for old, new in plain.items() if (right := nesting.get(new, new)) != old}
    if unwrapping.updates:
        yield from _unmerged_adapter(checkpoint, unwrapping, renames)
    elif renames:
        first, count = min(renames, key=natural_key), plural(len(renames), "tensor")
        cause = "are nested under the wrong prefix"
        if unwrapping.wrappers:
            cause = f"have a wrapper's prefix, from {' and '.join(unwrapping.wrappers)}"
        message = (
            f"The names of {count} {cause}: {first} should be {renames[first]}. Loaders miss them, and use random "
            "values instead."
        )
        caution = f" {_ADAPTER_IS_GONE}" if any(".base_layer." in name for name in renames) else ""
        remedy = f"Run `weighbridge repair`, which renames the tensors.{caution}"
        yield Finding("error", Code.NAMES_MISMATCH, checkpoint.by_name[first].file, message, remedy, first)
        yield Renaming(Code.NAMES_MISMATCH, _description(renames) + caution, renames, frozenset(), unwrapping.spares)


def _unmerged_adapter(checkpoint: Checkpoint, unwrapping: Unwrapping, renames: dict[str, str]) -> Iterator[Outcome]:
    """Report an adapter inside the model. It is a warning if the model loads, since it may be merged already."""
    first = min(renames or unwrapping.updates, key=natural_key)
    message = (
        f"The model was saved with its {'LoRA' if unwrapping.is_lora else 'PEFT'} adapter still in it, unmerged. "
        f"transformers drops the adapter's {plural(len(unwrapping.updates), 'tensor')}"
    )
    if renames:
        count = plural(len(renames), "tensor")
        message += f", and gives random values to {count} that PEFT renamed: {first} should be {renames[first]}."
    else:
        message += f", such as {first}, and runs the model without them."
    if not unwrapping.is_lora:
        remedy = f"The adapter is not a plain LoRA, so Weighbridge cannot merge it. {_SAVE_WITH_PEFT}"
    elif len(names := unwrapping.adapter_names) > 1:
        remedy = f"There are several adapters ({abbreviated_list(names)}), so choose one. {_SAVE_WITH_PEFT}"
    else:
        remedy = (
            "Run `weighbridge repair`, which merges the adapter. It needs the run's adapter_config.json in this "
            "folder, or else --alpha."
        )
        yield Renaming(Code.LORA_UNMERGED, _description(renames), renames, unwrapping.updates, unwrapping.spares)
    severity: Severity = "error" if renames else "warning"
    yield Finding(severity, Code.LORA_UNMERGED, checkpoint.by_name[first].file, message, remedy, first)


def _description(renames: Mapping[str, str]) -> str:
    if not renames:
        return "Take the adapter's tensors out of the model."
    first = min(renames, key=natural_key)
    return f"Rename {plural(len(renames), 'tensor')}, such as {first} to {renames[first]}."


def rival_copies(checkpoint: Checkpoint, trial: Trial) -> Finding | None:
    """Return an error if the missing tensors are all stored under each of several prefixes, as a teacher's are."""
    missing, unexpected = list(filter(is_needed, trial.missing)), set(trial.unexpected)
    if len(missing) < 2:
        return None
    candidates = (name.removesuffix(missing[0]) for name in unexpected if name.endswith(f".{missing[0]}"))
    prefixes = sorted(each for each in candidates if all(each + name in unexpected for name in missing))
    if len(prefixes) < 2:
        return None
    message = (
        f"The files hold {len(prefixes)} copies of the model, under the prefixes "
        f"{abbreviated_list([each.removesuffix('.') for each in prefixes])}. "
        "Loaders find none of them, and use random values instead."
    )
    remedy = "Only you know which copy is wanted. Save that one alone, with its own `save_pretrained`."
    return Finding("error", Code.NAMES_MISMATCH, checkpoint.tensors[0].file, message, remedy, prefixes[0] + missing[0])
