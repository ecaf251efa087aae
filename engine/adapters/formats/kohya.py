"""kohya's one file, whose paths have underscores for dots."""

import re
from dataclasses import replace

from weighbridge.engine.adapters.adapter import Adapter, Module
from weighbridge.engine.checkpoints.checkpoint import Checkpoint

from .pairs import Roles, gathered, scaled_by

NAME = "kohya"
_SUFFIXES = {"a": r"\.lora_down\.weight", "b": r"\.lora_up\.weight", "alpha": r"\.alpha"}
_ENCODER = re.compile(r"text_encoder(?:_(?P<number>[23]))?\.")
_DENOISER = re.compile(r"^(unet|transformer|model\.diffusion_model)\.")


def matches(checkpoint: Checkpoint) -> bool:
    return any(name.startswith(("lora_unet_", "lora_te")) or ".lora_down." in name for name in checkpoint.by_name)


def read(bare: Adapter) -> Adapter:
    return replace(gathered(bare, _SUFFIXES, _module), spell=_spell)


def _module(path: str, roles: Roles) -> Module:
    module = Module(path.replace("lora_te_", "lora_te1_", 1), roles.get("a"), roles.get("b"))
    return scaled_by(module, roles.get("alpha"))


def _spell(path: str) -> str:
    """The underscores cannot be split back reliably, so it is the base's paths that are flattened."""
    if encoder := _ENCODER.match(path):
        return f"lora_te{encoder['number'] or 1}_{path[encoder.end() :].replace('.', '_')}"
    return f"lora_unet_{_DENOISER.sub('', path).replace('.', '_')}"
