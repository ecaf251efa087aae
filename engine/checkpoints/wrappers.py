"""Takes off a model's tensor names what torch.compile, DDP, FSDP and PEFT add to them when the wrapper is saved."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from .checkpoint import Checkpoint

_TORCH_WRAPPERS = {
    "_orig_mod": "torch.compile",
    "_fsdp_wrapped_module": "FSDP",
    "_fpw_module": "FSDP",
    "_checkpoint_wrapped_module": "activation checkpointing",
    "_forward_module": "Lightning",
}
_DDP_PREFIX = "module."
_PEFT_PREFIX = re.compile(r"^(.*\.)?base_model\.model\.")
_PEFT_CONTAINER = re.compile(r"\.(token_adapter|base_layer|modules_to_save\.[^.]+)(?=\.)")
_PEFT_SIGN = re.compile(r"base_model\.model\.|^prompt_encoder\.default\.|\.base_layer\.|\.lora_A\.([^.]+\.)?weight$")
_PEFT_SPARE = re.compile(r"\.(original_module|quant_linear_module)\.")
_LORA = re.compile(r"\.(lora_(embedding_)?[AB]|lora_magnitude_vector|trainable_tokens_delta)(\.|$)")
_ADAPTER_NAME = re.compile(r"\.lora_A\.([^.]+)\.weight$")


@dataclass(frozen=True)
class Unwrapping:
    """How to get a plain model from a wrapped one's tensors.

    `renames` gives the new names. `updates` are the tensors of an adapter that is not merged, and `spares` are the
    weights that PEFT keeps beside the copy that it uses. Neither belongs to the plain model.
    """

    renames: dict[str, str]
    updates: frozenset[str]
    spares: frozenset[str]
    wrappers: tuple[str, ...]

    def __bool__(self) -> bool:
        return bool(self.renames or self.updates)

    @property
    def is_lora(self) -> bool:
        """Return whether the updates are all LoRA's, and not those of another method, such as IA3 or AdaLoRA."""
        return all(map(_LORA.search, self.updates))

    @property
    def adapter_names(self) -> list[str]:
        return sorted({match[1] for name in self.updates if (match := _ADAPTER_NAME.search(name))})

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


def find_unwrapping(checkpoint: Checkpoint, *, has_own_code: bool) -> Unwrapping:
    """Work out the plain names. A model's own code may use PEFT in a part, so PEFT counts only around all of it."""
    names, wrappers = {name: name for name in checkpoint.by_name}, []
    for segment, wrapper in _TORCH_WRAPPERS.items():
        if any(f"{segment}." in name for name in names):
            names = {old: f".{new}".replace(f".{segment}.", ".")[1:] for old, new in names.items()}
            wrappers.append(wrapper)
    while names and all(name.startswith(_DDP_PREFIX) for name in names.values()):
        names = {old: new.removeprefix(_DDP_PREFIX) for old, new in names.items()}
        wrappers.append("DistributedDataParallel or DeepSpeed")
    updates = spares = frozenset[str]()
    if _has_peft_around(names.values()) if has_own_code else any(map(_PEFT_SIGN.search, names.values())):
        spares = frozenset(filter(_PEFT_SPARE.search, names))
        adapter = _adapter_tensors(names.values())
        updates = frozenset(old for old, new in names.items() if new in adapter) - spares
        names = {old: without_peft(new) for old, new in names.items() if old not in updates and old not in spares}
        wrappers.append("PEFT")
    counts = Counter(names.values())  # Two tensors that would get one name both keep theirs.
    renames = {old: new for old, new in names.items() if old != new and counts[new] == 1}
    return Unwrapping(renames, updates, spares, tuple(dict.fromkeys(wrappers)))


def _has_peft_around(names: Collection[str]) -> bool:
    return all(name.startswith("base_model.model.") for name in names) and any(map(_LORA.search, names))


def _adapter_tensors(names: Collection[str]) -> set[str]:
    """Return the tensors that PEFT added, by any method: in the layers that it wraps, or beside the whole model."""
    layers = tuple({name.partition(".base_layer.")[0] + "." for name in names if ".base_layer." in name})
    added = {name for name in names if _LORA.search(name) or (".base_layer." not in name and name.startswith(layers))}
    for root in {name.partition("base_model.")[0] for name in names if "base_model." in name}:
        added |= {name for name in names if name.startswith((f"{root}prompt_encoder.", f"{root}word_embeddings."))}
        if layers:  # VeRA and others keep tensors here that all layers share.
            added |= {name for name in names if name.startswith(f"{root}base_model.") and not _PEFT_PREFIX.match(name)}
    return added


def without_peft(name: str) -> str:
    """Return the name that a tensor of a PEFT model has in the model that PEFT wraps."""
    return _PEFT_CONTAINER.sub("", _PEFT_PREFIX.sub(r"\1", name))
