"""Reports, in one finding, a model whose tensors are all there, but under names that no loader looks for."""

from collections.abc import Iterator, Mapping

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.corrections import Outcome, Renaming
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.wrappers import Unwrapping
from weighbridge.engine.util.units import plural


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
    if not renames:
        return
    first = min(renames, key=natural_key)
    example = f"{first} should be {renames[first]}"
    file, count = checkpoint.by_name[first].file, plural(len(renames), "tensor")
    if unwrapping.updates:
        code = Code.LORA_UNMERGED
        message = (
            f"The model was saved with its LoRA adapter still in it, unmerged. transformers drops the adapter's "
            f"{plural(len(unwrapping.updates), 'tensor')}, and gives random values to {count} that PEFT renamed: "
            f"{example}."
        )
        remedy = (
            "Run `weighbridge repair`, which merges the adapter. It needs the run's adapter_config.json in this "
            "folder, or else --alpha."
        )
    else:
        code = Code.NAMES_MISMATCH
        cause = "are nested under the wrong prefix"
        if unwrapping.wrappers:
            cause = f"have a wrapper's prefix, from {' and '.join(unwrapping.wrappers)}"
        message = f"The names of {count} {cause}: {example}. Loaders miss them, and use random values instead."
        remedy = "The values are all there. Run `weighbridge repair`, which renames the tensors."
    yield Finding("error", code, file, message, remedy, first)
    description = f"Rename {count}, such as {first} to {renames[first]}."
    yield Renaming(code, description, renames, unwrapping.updates, unwrapping.spares)
