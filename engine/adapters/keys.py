"""PEFT's tensor names: what each holds, and how a careless save has spoilt it."""

import re
from typing import NamedTuple

from weighbridge.engine.api.codes import Code

ROOT = "base_model.model."
WRAPPERS = frozenset({"_orig_mod", "module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "state_dict"})
_LORA = re.compile(
    r"(?P<path>.+?)(?P<nest>(\.base_layer)*)"
    r"\.(?P<kind>lora_(embedding_)?[AB]|lora_magnitude_vector|token_adapter\.trainable_tokens_delta)"
    r"(?P<name>\.[^.]+)??(?P<leaf>\.weight|\.bias)?"
)
_COPY = re.compile(r"\.modules_to_save\.(?!(weight|bias)$)[^.]+(?=\.)")
_AROUND_A_WEIGHT = re.compile(r"\.(token_adapter|base_layer|original_module|modules_to_save)(?=\.)")
_ROLES = {"A": "a", "B": "b", "vector": "magnitude", "delta": "tokens"}


class Key(NamedTuple):
    """`role` is a field of `Module`, "tokens", "saved", or "spare" for a second copy, which PEFT does without.

    `depth` counts the updates that wrap this one, on a module with several parameters. `clean` is the name that PEFT
    would have saved, and `faults` are the codes of the ways in which this one differs.
    """

    path: str
    role: str
    clean: str
    faults: tuple[Code, ...]
    depth: int = 0
    is_embedding: bool = False


def without_wrappers(name: str) -> str:
    return ".".join(word for word in name.split(".") if word not in WRAPPERS)


def parse(name: str) -> Key:
    inner, roots = without_wrappers(name), 0
    faults = [Code.WRAPPER_PREFIX] if inner != name else []
    while inner.startswith(ROOT):
        inner, roots = inner.removeprefix(ROOT), roots + 1
    if roots != 1:
        faults.append(Code.BAD_ROOT_PREFIX)
    if lora := _LORA.fullmatch(inner):
        role = "bias" if lora["leaf"] == ".bias" else _ROLES[lora["kind"].rpartition("_")[2]]
        clean = f"{ROOT}{lora['path']}{lora['nest']}.{lora['kind']}{lora['leaf'] or ''}"
        if lora["name"]:
            faults.append(Code.ADAPTER_NAME_IN_KEY)
        return Key(lora["path"], role, clean, tuple(faults), lora["nest"].count("."), "embedding" in lora["kind"])
    plain = _COPY.sub("", inner)
    if plain != inner:
        faults.append(Code.ADAPTER_NAME_IN_KEY)
    is_spare = ".original_module." in plain or ".modules_to_save." in plain
    return Key(_AROUND_A_WEIGHT.sub("", plain), "spare" if is_spare else "saved", ROOT + plain, tuple(faults))
