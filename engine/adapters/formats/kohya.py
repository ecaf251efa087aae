"""Reads kohya's single-file LoRA format, whose module paths have underscores in place of dots."""

import re
from dataclasses import replace

from weighbridge.engine.adapters.adapter import Adapter, LoraModule
from weighbridge.engine.checkpoints.checkpoint import Checkpoint

from .grouping import ArraysByRole, group_into_modules, with_scale_from_alpha

NAME = "kohya"
_SUFFIXES = {"a": r"\.lora_down\.weight", "b": r"\.lora_up\.weight", "alpha": r"\.alpha"}
_TEXT_ENCODER = re.compile(r"text_encoder(?:_(?P<number>[23]))?\.")
_DENOISER = re.compile(r"^(unet|transformer|model\.diffusion_model)\.")


def matches(checkpoint: Checkpoint) -> bool:
    return any(name.startswith(("lora_unet_", "lora_te")) or ".lora_down." in name for name in checkpoint.by_name)


def read(raw: Adapter) -> Adapter:
    return replace(group_into_modules(raw, _SUFFIXES, _make_module), path_from_base=_kohya_path)


def _make_module(path: str, arrays: ArraysByRole) -> LoraModule:
    module = LoraModule(path.replace("lora_te_", "lora_te1_", 1), arrays.get("a"), arrays.get("b"))
    return with_scale_from_alpha(module, arrays.get("alpha"))


def _kohya_path(base_path: str) -> str:
    """Convert a base model's module path to kohya's spelling. The reverse is ambiguous, since names hold `_` too."""
    if encoder := _TEXT_ENCODER.match(base_path):
        return f"lora_te{encoder['number'] or 1}_{base_path[encoder.end() :].replace('.', '_')}"
    return f"lora_unet_{_DENOISER.sub('', base_path).replace('.', '_')}"
