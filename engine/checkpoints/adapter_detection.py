"""Detects a LoRA adapter by its tensors' names, since people rename the file and lose the config."""

import re
from dataclasses import replace

from .checkpoint import Checkpoint

_LORA_KEY = re.compile(r"[._]lora(_(embedding_)?[AB]|_(a|b|down|up)|(_linear_layer)?\.(down|up))\b|^lora_(unet|te\d?)_")


def with_detected_kind(checkpoint: Checkpoint) -> Checkpoint:
    """Return the checkpoint, marked as an adapter if its tensor names show that it is one.

    That is so if all its tensors are LoRA factors, or if at least half are and the checkpoint has no config.
    """
    names = checkpoint.by_name
    if checkpoint.kind == "adapter" or not (factors := sum(bool(_LORA_KEY.search(name)) for name in names)):
        return checkpoint
    is_adapter = factors == len(names) or (not checkpoint.config and 2 * factors >= len(names))
    return replace(checkpoint, kind="adapter", config={}) if is_adapter else checkpoint
