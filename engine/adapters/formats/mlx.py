"""MLX's adapters.safetensors: PEFT's factors transposed, with the scale itself in the config."""

from dataclasses import replace

from weighbridge.engine.adapters.adapter import Adapter, Module
from weighbridge.engine.adapters.settings import Settings
from weighbridge.engine.checkpoints.checkpoint import Checkpoint

from .pairs import Roles, gathered, stacked

NAME = "mlx"
_SUFFIXES = {"a": r"\.lora_a", "b": r"\.lora_b", "magnitude": r"\.m"}


def matches(checkpoint: Checkpoint) -> bool:
    return any(name.endswith((".lora_a", ".lora_b")) for name in checkpoint.by_name)


def read(bare: Adapter) -> Adapter:
    given = bare.config.get("lora_parameters")
    given = given if isinstance(given, dict) else {}
    stated = Settings(
        {"r": given.get("rank"), "lora_alpha": given.get("scale"), "base_model_name_or_path": bare.config.get("model")}
    )

    def module(path: str, roles: Roles) -> Module:
        a, b = (each.transposed() if each and len(each.shape) == 2 else each for each in map(roles.get, "ab"))
        return stacked(Module(path, a, b, roles.get("magnitude"), scale=stated.get("lora_alpha"), rank=stated.get("r")))

    return replace(gathered(bare, _SUFFIXES, module), settings=stated)
