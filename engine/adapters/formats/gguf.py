"""llama.cpp's adapters: the base's tensor names, and one alpha."""

from weighbridge.engine.adapters.adapter import Adapter, Module
from weighbridge.engine.checkpoints.checkpoint import Checkpoint

from .pairs import Roles, gathered, scaled_by, stacked

NAME = "gguf"
_SUFFIXES = {"a": r"\.weight\.lora_a", "b": r"\.weight\.lora_b"}


def matches(checkpoint: Checkpoint) -> bool:
    return checkpoint.format == NAME


def read(bare: Adapter) -> Adapter:
    alpha = bare.metadata.get("adapter.lora.alpha")

    def module(path: str, roles: Roles) -> Module:
        a, is_embedding = roles.get("a"), path == "token_embd"
        found = Module(path, a.transposed() if a and is_embedding else a, roles.get("b"), is_embedding=is_embedding)
        return scaled_by(stacked(found), alpha if isinstance(alpha, int | float) else None)

    return gathered(bare, _SUFFIXES, module)
