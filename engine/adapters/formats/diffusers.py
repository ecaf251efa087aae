"""diffusers' pytorch_lora_weights, whose paths begin with a pipeline's component."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from weighbridge.engine.adapters.adapter import Adapter, Module
from weighbridge.engine.adapters.settings import Settings
from weighbridge.engine.checkpoints.checkpoint import Checkpoint

from .pairs import Roles, gathered, scaled_by

NAME = "diffusers"
_COMPONENTS = ("unet", "transformer", "text_encoder", "text_encoder_2", "text_encoder_3", "diffusion_model")
_OLDER = r"[._]lora(?:_linear_layer)?\."
_SUFFIXES = {
    "a": rf"(?:\.lora_A|{_OLDER}down)\.weight",
    "b": rf"(?:\.lora_B|{_OLDER}up)\.weight",
    "magnitude": r"\.lora_magnitude_vector(?:\.weight)?",
    "bias": r"\.lora_B\.bias",
    "alpha": r"\.alpha",
}


def matches(checkpoint: Checkpoint) -> bool:
    names = checkpoint.by_name
    if not names or "peft_type" in checkpoint.config or any(".lora_down." in name for name in names):
        return False
    is_named = checkpoint.parts[0].name.startswith("pytorch_lora_weights")
    return is_named or all(name.partition(".")[0] in _COMPONENTS for name in names)


def read(bare: Adapter) -> Adapter:
    fields = _embedded_config(bare)
    settings = {
        component: Settings({key.removeprefix(f"{component}."): value for key, value in fields.items()})
        for component in (*_COMPONENTS, "")
    }

    def module(path: str, roles: Roles) -> Module:
        path = path.replace(".processor.", ".") + ".0" * path.endswith(".to_out")
        a, b, magnitude, bias, stored_alpha = map(roles.get, _SUFFIXES)
        found = scaled_by(Module(path, a, b, magnitude, bias), stored_alpha)
        component, _, inner = path.partition(".")
        own, inner = (settings[component], inner) if component in settings else (settings[""], path)
        if not found.can_multiply or (alpha := own.alpha_of(inner)) is None:
            return found
        return replace(found, scale=own.scale(alpha, found.stored_rank), rank=own.rank_of(inner))

    return gathered(bare, _SUFFIXES, module)


def _embedded_config(bare: Adapter) -> dict[str, Any]:
    with suppress(KeyError, ValueError, RecursionError):
        if isinstance(fields := json.loads(bare.metadata["lora_adapter_metadata"]), dict):
            return fields
    return {}
