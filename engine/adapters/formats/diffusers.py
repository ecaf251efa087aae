"""Reads diffusers' LoRA files (pytorch_lora_weights), whose tensor names start with a pipeline component."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from weighbridge.engine.adapters.adapter import Adapter, LoraModule
from weighbridge.engine.adapters.settings import LoraSettings
from weighbridge.engine.checkpoints.checkpoint import Checkpoint

from .grouping import ArraysByRole, group_into_modules, with_scale_from_alpha

NAME = "diffusers"
_COMPONENTS = ("unet", "transformer", "text_encoder", "text_encoder_2", "text_encoder_3", "diffusion_model")
_LEGACY_INFIX = r"[._]lora(?:_linear_layer)?\."
_SUFFIXES = {
    "a": rf"(?:\.lora_A|{_LEGACY_INFIX}down)\.weight",
    "b": rf"(?:\.lora_B|{_LEGACY_INFIX}up)\.weight",
    "magnitude": r"\.lora_magnitude_vector(?:\.weight)?",
    "bias": r"\.lora_B\.bias",
    "alpha": r"\.alpha",
}


def matches(checkpoint: Checkpoint) -> bool:
    names = checkpoint.by_name
    if not names or "peft_type" in checkpoint.config or any(".lora_down." in name for name in names):
        return False
    has_usual_file_name = checkpoint.shards[0].name.startswith("pytorch_lora_weights")
    return has_usual_file_name or all(name.partition(".")[0] in _COMPONENTS for name in names)


def read(raw: Adapter) -> Adapter:
    fields = _config_in_metadata(raw)
    settings_by_component = {
        component: LoraSettings({key.removeprefix(f"{component}."): value for key, value in fields.items()})
        for component in (*_COMPONENTS, "")
    }

    def make_module(path: str, arrays: ArraysByRole) -> LoraModule:
        path = path.replace(".processor.", ".") + (".0" if path.endswith(".to_out") else "")
        a, b, magnitude, bias, stored_alpha = map(arrays.get, _SUFFIXES)
        module = with_scale_from_alpha(LoraModule(path, a, b, magnitude, bias), stored_alpha)
        component, _, inner_path = path.partition(".")
        if component not in settings_by_component:
            component, inner_path = "", path
        settings = settings_by_component[component]
        if not module.can_multiply or (alpha := settings.alpha_of(inner_path)) is None:
            return module
        return replace(module, scale=settings.scale(alpha, module.stored_rank), rank=settings.rank_of(inner_path))

    return group_into_modules(raw, _SUFFIXES, make_module)


def _config_in_metadata(raw: Adapter) -> dict[str, Any]:
    with suppress(KeyError, ValueError, RecursionError):
        if isinstance(fields := json.loads(raw.metadata["lora_adapter_metadata"]), dict):
            return fields
    return {}
