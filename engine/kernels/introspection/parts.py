"""Finds the parts of a transformers model that can be tiled. It goes by names, and each kernel then tests its part."""

from collections.abc import Collection, Iterator
from typing import Literal

from torch import nn

Part = Literal["mlp", "experts", "norm", "projection", "attention"]

_MLP_NAMES = ("mlp", "feed_forward", "ffn")
_ROUTER_NAMES = ("gate", "router")
_NORMS_OVER_TOKENS = ("BatchNorm", "GroupNorm", "InstanceNorm")


def find_parts(module: nn.Module, excluded: Collection[object] = ()) -> Iterator[tuple[nn.Module, Part]]:
    """Yield each part of `module`, outermost first. Only attention has other parts inside it.

    A router is never tiled, so that its logits reach the auxiliary loss unchanged.
    """
    for name, child in module.named_children():
        if child in excluded or (name in _ROUTER_NAMES and hasattr(module, "experts")):
            continue
        part = _identify(name, child)
        if part:
            yield child, part
        if part in (None, "attention"):
            yield from find_parts(child, excluded)


def _identify(name: str, module: nn.Module) -> Part | None:
    class_name = type(module).__name__
    if name == "experts":  # In a list of experts, each is found as an MLP.
        return None if isinstance(module, nn.ModuleList | nn.ModuleDict) else "experts"
    if name in _MLP_NAMES or class_name.endswith(("MLP", "Mlp")):
        return None if any(map(_routes_tokens, module.modules())) else "mlp"
    if hasattr(module, "lora_A"):
        return "projection" if _is_linear(module.get_base_layer()) else None  # type: ignore[operator]
    if "Norm" in class_name and not any(each in class_name for each in _NORMS_OVER_TOKENS):
        return None if next(module.children(), None) else "norm"
    return "attention" if "Attention" in class_name or class_name.endswith("MLA") else None


def _routes_tokens(module: nn.Module) -> bool:
    return hasattr(module, "experts") or hasattr(module, "router")


def _is_linear(module: nn.Module) -> bool:
    """Return whether the module is a linear layer of any library, or GPT-2's `Conv1D`, which is one transposed."""
    return hasattr(module, "in_features") or hasattr(module, "nf")
