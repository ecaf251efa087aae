"""Generates the sample's two LoRA adapters: a healthy one, and a copy with NaN and Inf, as after a diverged run."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save

from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG
from weighbridge.engine.writing.shards import write_json

from .model import LAYERS, PROJECTION_SHAPES, Tensors, random_weights

_RANK = 8
BASE_FIELD = "base_model_name_or_path"
ADAPTER_FIELDS = {
    "peft_type": "LORA",
    "task_type": "CAUSAL_LM",
    "r": _RANK,
    "lora_alpha": 2 * _RANK,
    "target_modules": [module.rpartition(".")[2] for module in PROJECTION_SHAPES],
}


def write_adapters(healthy_folder: Path, diverged_folder: Path, base: Path, random: np.random.Generator) -> None:
    """Write both adapters, each with `base` recorded as its base model."""
    healthy = {
        _tensor_name(layer, module, factor): random_weights(random, *shape)
        for layer in range(LAYERS)
        for module, (outputs, inputs) in PROJECTION_SHAPES.items()
        for factor, shape in (("A", (_RANK, inputs)), ("B", (outputs, _RANK)))
    }
    for folder, tensors in ((healthy_folder, healthy), (diverged_folder, _with_non_finite_values(healthy))):
        (folder / "adapter_model.safetensors").write_bytes(save(tensors, {"format": "pt"}))
        write_json(folder / ADAPTER_CONFIG, ADAPTER_FIELDS | {BASE_FIELD: str(base)})


def _tensor_name(layer: int, module: str, factor: str) -> str:
    return f"base_model.model.model.layers.{layer}.{module}.lora_{factor}.weight"


def _with_non_finite_values(healthy: Tensors) -> Tensors:
    tensors = {name: values.copy() for name, values in healthy.items()}
    tensors[_tensor_name(5, "mlp.down_proj", "B")][:12, 5] = np.nan
    tensors[_tensor_name(6, "mlp.down_proj", "B")][40] = np.nan
    tensors[_tensor_name(6, "self_attn.v_proj", "A")][3, 17] = -np.inf
    return tensors
