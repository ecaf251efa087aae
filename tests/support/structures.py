"""Tiny models, one for each way in which an architecture departs from a plain stack of decoder layers."""

import torch
import transformers

from support.versions import require_model_type

_SIZES = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 6,
    "vocab_size": 300,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
_LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 32,
    "kv_lora_rank": 16,
    "head_dim": 8,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 16,
    "n_routed_experts": 8,
    "n_group": 2,
    "topk_group": 1,
    "first_k_dense_replace": 2,
    **_EXPERTS,
}
_VISION = {"hidden_size": 128, "intermediate_size": 256, "num_heads": 2, "depth": 2, "out_hidden_size": 64}
_ROPE_3D = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}}

STRUCTURES = {
    "a loop over tokens": ("mamba", {"state_size": 8}),
    "a loop over chunks": (
        "qwen3_next",
        {"num_experts": 4, "shared_expert_intermediate_size": 32, "linear_num_key_heads": 2, **_EXPERTS}
        | {"linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 16},
    ),
    "a loop that writes in place": ("recurrent_gemma", {"lru_width": 64}),
    "a chunked scan": ("mamba2", {"num_heads": 8, "n_groups": 1, "state_size": 8, "chunk_size": 16}),
    "three kinds of layer": ("jamba", {"num_experts": 4, "attn_layer_period": 3, "attn_layer_offset": 2}),
    "a router's loss": ("qwen3_moe", {"num_experts": 128, "output_router_logits": True, **_EXPERTS}),
    "a router that counts": ("jetmoe", {"kv_channels": 16, "head_dim": None}),
    "a router that is a linear layer": ("llama4_text", {"num_local_experts": 4, "intermediate_size_mlp": 128}),
    "weights kept in float32": ("deepseek_v3", _LATENT),
    "attention sinks": ("gpt_oss", {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "sparse attention": (
        "glm_moe_dsa",
        _LATENT | {"index_topk": 16, "index_head_dim": 16, "index_n_heads": 2, "indexer_types": ["full", "shared"] * 3},
    ),
    "two outputs": ("gptj", {"rotary_dim": 8}),
    "a second stream": ("zaya", {"num_experts": 4, "router_hidden_size": 64, "moe_intermediate_size": 32}),
    "shared keys and values": (
        "gemma4_text",
        {"num_hidden_layers": 10, "num_kv_shared_layers": 6, "layer_types": ["sliding_attention", "full_attention"] * 5}
        | {"vocab_size_per_layer_input": 300, "hidden_size_per_layer_input": 32, "global_head_dim": 32},
    ),
    "shared weights": (
        "zamba",
        {"num_hidden_layers": 9, "attn_layer_period": 3, "attn_layer_offset": 2, "n_mamba_heads": 1},
    ),
    "repeated layers": ("hrm_text", {"num_hidden_layers": 3, "H_cycles": 2, "L_cycles": 1, "num_key_value_heads": 4}),
    "a vision tower": ("qwen2_5_vl", {"text_config": _SIZES | _ROPE_3D, "vision_config": _VISION}),
}


def save_tiny(folder, structure):
    """Save a model with this structure and random weights, and return its folder."""
    kind, own = STRUCTURES[structure]
    require_model_type(kind)
    is_multimodal = "vision_config" in own
    settings = own if is_multimodal else {name: value for name, value in (_SIZES | own).items() if value is not None}
    auto = transformers.AutoModelForImageTextToText if is_multimodal else transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    auto.from_config(transformers.AutoConfig.for_model(kind, **settings)).save_pretrained(folder)
    return folder
