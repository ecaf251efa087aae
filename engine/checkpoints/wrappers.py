"""Takes off a model's tensor names what torch.compile, DDP, FSDP and PEFT add to them when the wrapper is saved."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from .checkpoint import Checkpoint

_TORCH_WRAPPERS = {
    "_orig_mod": "torch.compile",
    "_fsdp_wrapped_module": "FSDP",
    "_checkpoint_wrapped_module": "activation checkpointing",
    "_forward_module": "Lightning",
}
_DDP_PREFIX = "module."
_PEFT_PREFIX = re.compile(r"^(.*\.)?base_model\.model\.")
_PEFT_CONTAINER = re.compile(r"\.(token_adapter|base_layer|modules_to_save\.[^.]+)(?=\.)")
_PEFT_UPDATE = re.compile(r"\.(lora_(embedding_)?[AB]|lora_magnitude_vector|trainable_tokens_delta)(\.|$)")


@dataclass(frozen=True)
class Unwrapping:
    """How to get a plain model from a wrapped one's tensors.

    `renames` gives the new names. `updates` are the tensors of an adapter that is not merged, and `spares` are the
    weights from before training that PEFT keeps beside a trained copy. Neither belongs to the plain model.
    """

    renames: dict[str, str]
    updates: frozenset[str]
    spares: frozenset[str]
    wrappers: tuple[str, ...]

    def __bool__(self) -> bool:
        return bool(self.renames or self.updates)

    def applied_to(self, checkpoint: Checkpoint) -> Checkpoint:
        return with_names(checkpoint, self.renames, self.updates | self.spares) if self else checkpoint


def with_names(checkpoint: Checkpoint, renames: Mapping[str, str], dropped: frozenset[str] = frozenset()) -> Checkpoint:
    """Return the checkpoint with these tensors renamed, and without the `dropped` ones."""
    kept = (each for each in checkpoint.tensors if each.name not in dropped)
    return replace(
        checkpoint,
        tensors=tuple(replace(each, name=renames[each.name]) if each.name in renames else each for each in kept),
        indexed_names=frozenset(renames.get(name, name) for name in checkpoint.indexed_names - dropped),
    )


def find_unwrapping(checkpoint: Checkpoint, *, with_peft: bool) -> Unwrapping:
    """Work out the plain names. Leave `with_peft` off for a model with its own code, which may hold a PEFT model."""
    names, wrappers = {name: name for name in checkpoint.by_name}, []
    for segment, wrapper in _TORCH_WRAPPERS.items():
        if any(f"{segment}." in name for name in names):
            names = {old: f".{new}".replace(f".{segment}.", ".")[1:] for old, new in names.items()}
            wrappers.append(wrapper)
    while names and all(name.startswith(_DDP_PREFIX) for name in names.values()):
        names = {old: new.removeprefix(_DDP_PREFIX) for old, new in names.items()}
        wrappers.append("DistributedDataParallel or DeepSpeed")
    updates = spares = frozenset[str]()
    if with_peft and any("base_model.model." in name or ".base_layer." in name for name in names.values()):
        updates = frozenset(filter(_PEFT_UPDATE.search, names))
        spares = frozenset(name for name in names if ".original_module." in name)
        names = {old: without_peft(new) for old, new in names.items() if old not in updates and old not in spares}
        wrappers.append("PEFT")
    counts = Counter(names.values())  # Two tensors that would get one name both keep theirs.
    renames = {old: new for old, new in names.items() if old != new and counts[new] == 1}
    return Unwrapping(renames, updates, spares, tuple(dict.fromkeys(wrappers)))


def without_peft(name: str) -> str:
    """Return the name that a tensor of a PEFT model has in the model that PEFT wraps."""
    return _PEFT_CONTAINER.sub("", _PEFT_PREFIX.sub(r"\1", name))
