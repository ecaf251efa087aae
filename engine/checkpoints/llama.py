"""Translates Llama's tensor names between Meta's convention (which ggml files share), GGUF's and transformers'."""

import re
from collections.abc import Iterable
from typing import Any

from .checkpoint import JoinedTensor, Naming

# Each key is transformers' name for a module. Its value has Meta's name, GGUF's name, and the axis along which
# model-parallel shards are joined. An axis of None means that every shard holds the whole tensor.
_OUTSIDE_LAYERS: dict[str, tuple[str, str, int | None]] = {
    "model.embed_tokens": ("tok_embeddings", "token_embd", 1),
    "model.norm": ("norm", "output_norm", None),
    "lm_head": ("output", "output", 0),
}
_IN_A_LAYER: dict[str, tuple[str, str, int | None]] = {
    "self_attn.q_proj": ("attention.wq", "attn_q", 0),
    "self_attn.k_proj": ("attention.wk", "attn_k", 0),
    "self_attn.v_proj": ("attention.wv", "attn_v", 0),
    "self_attn.o_proj": ("attention.wo", "attn_output", 1),
    "mlp.gate_proj": ("feed_forward.w1", "ffn_gate", 0),
    "mlp.up_proj": ("feed_forward.w3", "ffn_up", 0),
    "mlp.down_proj": ("feed_forward.w2", "ffn_down", 1),
    "input_layernorm": ("attention_norm", "attn_norm", None),
    "post_attention_layernorm": ("ffn_norm", "ffn_norm", None),
}
_NAME = re.compile(r"(?:(?:layers|blk)\.(?P<layer>[0-9]{1,6})\.)?(?P<module>.+)\.(?P<leaf>weight|bias)")
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def _look_up(name: str, naming: Naming) -> tuple[str, int | None] | None:
    """Return a tensor's name in transformers and its model-parallel axis, or None if Llama has no such tensor."""
    if match := _NAME.fullmatch(name):
        prefix, table = (f"model.layers.{match['layer']}.", _IN_A_LAYER) if match["layer"] else ("", _OUTSIDE_LAYERS)
        for module, (meta, gguf, axis) in table.items():
            if match["module"] == (gguf if naming == "gguf" else meta):
                return f"{prefix}{module}.{match['leaf']}", axis
    return None


def transformers_name(name: str, naming: Naming) -> str | None:
    """Translate a Meta or GGUF tensor name to transformers' name, or return None if Llama has no such tensor."""
    return found[0] if (found := _look_up(name, naming)) else None


def native_name(name: str, naming: Naming) -> str:
    """Translate transformers' name for a Llama tensor to its Meta or GGUF name."""
    layer, module, leaf = re.findall(r"(?:model\.layers\.([0-9]+)\.)?(.+)\.(\w+)", name)[0]
    prefix = f"{'blk' if naming == 'gguf' else 'layers'}.{layer}." if layer else ""
    return f"{prefix}{(_IN_A_LAYER if layer else _OUTSIDE_LAYERS)[module][1 if naming == 'gguf' else 0]}.{leaf}"


def is_meta_name(name: str) -> bool:
    return _look_up(name, "meta") is not None


def parallel_axis(meta_name: str) -> int | None:
    """Return the axis along which model-parallel ranks split this tensor, or None if each holds all of it."""
    return found[1] if (found := _look_up(meta_name, "meta")) else None


def infer_config(tensors: Iterable[JoinedTensor], naming: Naming, heads: int) -> dict[str, Any]:
    """Build a transformers config for a Llama from its tensors' shapes and its number of attention heads."""
    named = {name: tensor for tensor in tensors if (name := transformers_name(tensor.name, naming))}

    def size(name: str, axis: int) -> int:
        return named[name].shape[axis] if name in named and len(named[name].shape) == 2 else 0

    head_dim = size("model.layers.0.self_attn.q_proj.weight", 0) // heads
    largest = max(named.values(), key=lambda tensor: tensor.elements, default=None)
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": largest.dtype.name if largest and largest.dtype.name in ("bfloat16", "float32") else "float16",
        "hidden_act": "silu",
        "hidden_size": size(EMBEDDING, 1),
        "intermediate_size": size("model.layers.0.mlp.gate_proj.weight", 0),
        "num_hidden_layers": len({name.split(".")[2] for name in named if name.startswith("model.layers.")}),
        "num_attention_heads": heads,
        "num_key_value_heads": size("model.layers.0.self_attn.k_proj.weight", 0) // max(head_dim, 1),
        "head_dim": head_dim,
        "vocab_size": size(EMBEDDING, 0),
        "attention_bias": "model.layers.0.self_attn.q_proj.bias" in named,
        "mlp_bias": "model.layers.0.mlp.gate_proj.bias" in named,
        "tie_word_embeddings": naming == "gguf" and HEAD not in named,
    }


def llama3_scaling(factor: float) -> dict[str, Any]:
    """Return the `rope_scaling` config of Llama 3.1 and later, whose models differ only in `factor`."""
    bands = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
    return {"rope_type": "llama3", "factor": factor, **bands}
