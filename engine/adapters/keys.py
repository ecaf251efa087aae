"""Parses the tensor names (state-dict keys) of PEFT adapters, including names that were saved wrongly."""

import re
from typing import Literal, NamedTuple

from weighbridge.engine.api.codes import Code

Role = Literal["a", "b", "magnitude", "bias", "token_rows", "full_weight", "spare_copy"]
"""What a tensor holds. The first four are fields of `LoraModule`. A spare copy is a duplicate that PEFT ignores."""

PEFT_PREFIX = "base_model.model."
_WRAPPER = re.compile(
    r"(?P<kept>stages\.[0-9]+\.layers\.[0-9]+\.module\.)"  # LeViT's layers have a child that is really called `module`.
    r"|(?<![^.])(_orig_mod|module|_fsdp_wrapped_module|_checkpoint_wrapped_module|state_dict)(\.|$)"
)
_PEFT_PREFIX_ANYWHERE = re.compile(rf"(?<![^.]){re.escape(PEFT_PREFIX)}")
_LORA_KEY = re.compile(
    r"(?P<path>.+?)(?P<nesting>(\.base_layer)*)"
    r"\.(?P<kind>lora_(embedding_)?[AB]|lora_magnitude_vector|token_adapter\.trainable_tokens_delta)"
    r"(?P<adapter_name>\.[^.]+)??(?P<leaf>\.weight|\.bias)?"
)
_MODULES_TO_SAVE_WITH_ADAPTER_NAME = re.compile(r"\.modules_to_save\.(?!(weight|bias)$)[^.]+(?=\.)")
_PEFT_CONTAINER = re.compile(r"\.(token_adapter|base_layer|original_module|modules_to_save)(?=\.)")
_ROLE_BY_LAST_WORD: dict[str, Role] = {"A": "a", "B": "b", "vector": "magnitude", "delta": "token_rows"}


class ParsedKey(NamedTuple):
    """What one tensor name of a PEFT adapter means."""

    path: str
    """The module in the base model, or the weight's name if the tensor is a full weight."""
    role: Role
    correct_name: str
    """The name that PEFT would have saved."""
    faults: tuple[Code, ...]
    """A code for each way in which the name differs from `correct_name`."""
    depth: int = 0
    """How many other LoRA layers wrap this one. PEFT nests them when it adapts several parameters of one module."""
    is_embedding: bool = False
    outer_prefix: str = ""
    """What stands before PEFT's prefix, such as `thinker.`: the attribute of a larger object that held the PEFT model.
    It is in neither `path` nor `correct_name`."""


def without_wrappers(name: str) -> str:
    """Remove the path segments that torch.compile, DDP, FSDP and training loops add to a name."""
    return _WRAPPER.sub(r"\g<kept>", name).removesuffix(".")


def parse(name: str) -> ParsedKey:
    """Work out which module a tensor belongs to, what it holds, and what is wrong with its name."""
    unwrapped = without_wrappers(name)
    faults = [Code.WRAPPER_PREFIX] if unwrapped != name else []
    *outer_parts, inner = _PEFT_PREFIX_ANYWHERE.split(unwrapped)
    if outer_parts != [""]:
        faults.append(Code.BAD_ROOT_PREFIX)
    if not outer_parts:
        inner = inner.removeprefix("base_model.")  # Half of PEFT's prefix.
    outer = "".join(outer_parts)
    if lora := _LORA_KEY.fullmatch(inner):
        role: Role = "bias" if lora["leaf"] == ".bias" else _ROLE_BY_LAST_WORD[lora["kind"].rpartition("_")[2]]
        correct_name = f"{PEFT_PREFIX}{lora['path']}{lora['nesting']}.{lora['kind']}{lora['leaf'] or ''}"
        if lora["adapter_name"]:
            faults.append(Code.ADAPTER_NAME_IN_KEY)
        depth, is_embedding = lora["nesting"].count("."), "embedding" in lora["kind"]
        return ParsedKey(lora["path"], role, correct_name, tuple(faults), depth, is_embedding, outer)
    unnamed = _MODULES_TO_SAVE_WITH_ADAPTER_NAME.sub("", inner)
    if unnamed != inner:
        faults.append(Code.ADAPTER_NAME_IN_KEY)
    role = "spare_copy" if ".original_module." in unnamed or ".modules_to_save." in unnamed else "full_weight"
    return ParsedKey(_PEFT_CONTAINER.sub("", unnamed), role, PEFT_PREFIX + unnamed, tuple(faults), outer_prefix=outer)
