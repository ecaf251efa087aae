"""Reads MLX's adapters.safetensors, whose factors are PEFT's transposed and whose config gives the scale directly."""

from dataclasses import replace

from weighbridge.engine.adapters.adapter import Adapter, LoraModule
from weighbridge.engine.adapters.settings import LoraSettings
from weighbridge.engine.checkpoints.checkpoint import Checkpoint

from .grouping import ArraysByRole, group_into_modules, with_peft_expert_layout

NAME = "mlx"
_SUFFIXES = {"a": r"\.lora_a", "b": r"\.lora_b", "magnitude": r"\.m"}


def matches(checkpoint: Checkpoint) -> bool:
    return any(name.endswith((".lora_a", ".lora_b")) for name in checkpoint.by_name)


def read(raw: Adapter) -> Adapter:
    given = raw.config.get("lora_parameters")
    given = given if isinstance(given, dict) else {}
    settings = LoraSettings(
        {"r": given.get("rank"), "lora_alpha": given.get("scale"), "base_model_name_or_path": raw.config.get("model")}
    )

    def make_module(path: str, arrays: ArraysByRole) -> LoraModule:
        a, b = (each.transposed() if each and len(each.shape) == 2 else each for each in map(arrays.get, "ab"))
        scale, rank = settings.get("lora_alpha"), settings.get("r")
        return with_peft_expert_layout(LoraModule(path, a, b, arrays.get("magnitude"), scale=scale, rank=rank))

    return replace(group_into_modules(raw, _SUFFIXES, make_module), settings=settings)
