"""Reads llama.cpp's GGUF adapters, which use the base GGUF's tensor names and keep one alpha in the metadata."""

from weighbridge.engine.adapters.adapter import Adapter, LoraModule
from weighbridge.engine.checkpoints.checkpoint import Checkpoint

from .grouping import ArraysByRole, group_into_modules, with_peft_expert_layout, with_scale_from_alpha

NAME = "gguf"
_SUFFIXES = {"a": r"\.weight\.lora_a", "b": r"\.weight\.lora_b"}


def matches(checkpoint: Checkpoint) -> bool:
    return checkpoint.format == NAME


def read(raw: Adapter) -> Adapter:
    alpha = raw.metadata.get("adapter.lora.alpha")

    def make_module(path: str, arrays: ArraysByRole) -> LoraModule:
        a, is_embedding = arrays.get("a"), path == "token_embd"
        a = a.transposed() if a and is_embedding else a
        module = with_peft_expert_layout(LoraModule(path, a, arrays.get("b"), is_embedding=is_embedding))
        return with_scale_from_alpha(module, alpha if isinstance(alpha, int | float) else None)

    return group_into_modules(raw, _SUFFIXES, make_module)
