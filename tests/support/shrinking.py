"""Shrinks the config of any of transformers' language models to a tiny one that keeps each kind of layer."""

import json
import re

import torch
import transformers
from transformers.models.auto import modeling_auto

from .architectures import config_of

VOCABULARY = 128
WINDOW = 4
MAX_PARAMETERS = 8_000_000

_DEPTHS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "layers", "decoder_layers", "num_blocks", "depth")
_LIMITS = {
    r".*vocab(_size.*)?": VOCABULARY,
    r"sliding_window(_size)?|(attention_|keep_)?window_size|local_attention.*|.*chunk_(size|length)": WINDOW,
    r"qk_(rope|nope)_head_dim|rotary_dim": 4,
    r"(mamba_|attention_)head_?dim|mamba_d_head": 16,
    r".*head_(dim|size)|d_head|dim_head|kv_channels|.*_rank|hc_lowrank|.*state_size|mamba_d_state": 8,
    r"(.*_)?(num_key_value_heads|num_kv_heads|num_query_groups|num_key_heads|kv_n_heads)": 2,
    r".*heads(_per_layer)?|n_head": 4,
    r"num_experts_per_tok(en)?|moe_k|moe_top_?k|top_k_experts|n_groups?|num_expert_group|o_groups": 2,
    r"topk_group|first_k_dense_replace|num_dense_layers|(attn|expert)_layer_offset|moe_layer_(start|end)_index": 1,
    r".*_layer_period|.*_interval|_?sliding_window_pattern|layer_group_size|n_layers_per_.*|hc_sinkhorn_iters": 2,
    r"n_(input|output|recurrent)_layers|num_layers_per_stack|.*_num_add_layers|resampler_depth|.*coder_layers": 2,
    r".*experts|zero_expert_num|index_topk(_blocks)?|index_block_size|index_kpool|split_ngram_parts": 4,
    r".*intermediate_size.*|.*ffn_(dim|hidden_size)|d_inner|d_?ff|dim_ff|share_expert_dim|feed_forward_size": 48,
    r"mamba_d_ssm|attention_hidden_size": 64,
    r".*hidden_(size|dim).*|d_model|n_embd|.*emb(ed|edding)?_(dim|size)|word_embed_proj_dim|lru_width|input_size": 32,
    r".*channels|projection_dim|.*multiple_of": 32,
    r"max_position_embeddings|n_positions|n_ctx|max_seq_len|context_length": 64,
}
"""The most that a setting may be, by the first pattern that matches its name."""
_RANDOMNESS = r".*(drop(out)?|jitter|noise)(_.*)?"
_LAYER_INDICES = r"(cross_attention|moe|mlp_only|index|rope_scaling)_layers|full_attn_idxs|.*layer_(ids|indices)"

_RELATED_SETTINGS = {
    "bamba": {"attn_layer_indices": [1]},
    "falcon_h1": {"mamba_d_head": 16, "mamba_rms_norm": True},
    "gemma4_text": {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"], "num_local_experts": 4},
    "granitemoeshared": {"shared_intermediate_size": 48},
    "llama4": {"vision_config": {"projector_input_dim": 32, "projector_output_dim": 32, "vision_output_dim": 32}},
    "mamba2": {"head_dim": 16},
    "zamba": {"num_hidden_layers": 3, "layers_block_type": ["linear_attention", "hybrid", "hybrid"]},
}
"""Settings that have to agree with others in a way that the limits do not know, or that turn on a kind of layer."""


def tiny_settings(kind):
    """Return the type's default settings, with few layers, tiny widths, a short window and nothing random."""
    settings = _shrunk(config_of(kind))
    for name, value in _RELATED_SETTINGS.get(kind, {}).items():
        settings[name] = settings[name] | value if isinstance(value, dict) else value
    return settings


def parsed_config(kind, settings):
    return transformers.CONFIG_MAPPING[kind].from_dict(json.loads(json.dumps(settings), object_hook=_special_float))


def tiny_model(kind, **options):
    """Return a tiny float32 model of this type, ready to train. Raise `ValueError` if its config is still large."""
    config = parsed_config(kind, tiny_settings(kind))
    is_multimodal = kind in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    auto = transformers.AutoModelForImageTextToText if is_multimodal else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        outline = auto.from_config(config, dtype=torch.float32, **options)
    if (count := sum(each.numel() for each in (*outline.parameters(), *outline.buffers()))) > MAX_PARAMETERS:
        raise ValueError(f"the shrunk config still has {count:,} parameters")
    torch.manual_seed(0)
    model = auto.from_config(config, dtype=torch.float32, **options)
    with torch.no_grad():
        for parameter in model.parameters():  # A gate that starts at zero would hide the gradients behind it.
            if parameter.is_floating_point():
                parameter.add_(torch.randn_like(parameter), alpha=0.05)
    return model.train()


def _special_float(value):
    return float(value["__float__"]) if "__float__" in value else value


def _shrunk(settings):
    small = {name: _shrunk_value(name, value) for name, value in _with_few_layers(settings).items()}
    heads = settings.get("num_attention_heads")
    if heads and (settings.get("num_key_value_heads") == heads or settings.get("qk_rope_head_dim")):
        small["num_key_value_heads"] = small["num_attention_heads"]
    if "qk_rope_head_dim" in settings:  # Latent attention derives these two.
        small.pop("qk_head_dim", None)
        if settings.get("head_dim") == settings["qk_rope_head_dim"]:
            small["head_dim"] = small["qk_rope_head_dim"]
    if rope := small.get("rope_parameters"):
        _fit_rope(rope, small.get("head_dim") or 8)
    return small


def _shrunk_value(name, value):
    if isinstance(value, dict):
        return _shrunk(value)
    if isinstance(value, list):
        return [_shrunk_value(name, each) for each in value]
    if name in ("output_router_logits", "is_decoder"):
        return True
    if type(value) in (int, float) and re.fullmatch(_RANDOMNESS, name):
        return type(value)(0)
    if type(value) is not int:
        return value
    if name.endswith(("token_id", "token_index")):  # The batches leave these tokens out.
        return value if value < 3 else VOCABULARY - 1 - value % 29
    return min(value, next((limit for pattern, limit in _LIMITS.items() if re.fullmatch(pattern, name)), value))


def _fit_rope(rope, head_dim):
    """Rotate half of each head if not all of it, and share the frequencies among the axes of a multimodal RoPE."""
    for each in [rope, *(each for each in rope.values() if isinstance(each, dict))]:
        if each.get("partial_rotary_factor", 1) < 1:
            each["partial_rotary_factor"] = 0.5
        pairs = int(head_dim * each.get("partial_rotary_factor", 1)) // 2
        if "rope_type" in each and each["rope_type"] == "default":
            axes = len(each.get("mrope_section") or range(3))
            each["mrope_section"] = [(pairs + axis) // axes for axis in range(axes)]


def _with_few_layers(settings):
    """Keep the first layer of each kind, and renumber the settings that refer to layers."""
    depths = [name for name in _DEPTHS if type(settings.get(name)) is int]
    if not depths:
        return settings
    depth = settings[depths[0]]
    lists = {name: value for name, value in settings.items() if isinstance(value, list)}
    indices = {name: value for name, value in lists.items() if re.fullmatch(_LAYER_INDICES, name)}
    by_layer = {name: value for name, value in lists.items() if len(value) == depth and name not in indices}
    own = {int(layer): value for layer, value in (settings.get("per_layer_config") or {}).items()}
    sources = by_layer.pop("kv_source_layers", range(depth))
    first_of_kind = {}
    for layer in range(depth):
        labels = [each[layer] for each in by_layer.values() if isinstance(each[layer], str)]
        flags = [bool(each[layer]) for each in by_layer.values()] + [layer in each for each in indices.values()]
        first_of_kind.setdefault((*labels, *flags, sources[layer] == layer), layer)
    kept = list(first_of_kind.values())
    changes = {}
    if settings.get("num_kv_shared_layers"):
        changes["num_kv_shared_layers"] = len(kept)
    if len(kept) == 1 or changes:
        kept *= 2
    changes |= dict.fromkeys(depths, len(kept))
    changes |= {name: [value[layer] for layer in kept] for name, value in by_layer.items()}
    changes |= {name: [new for new, old in enumerate(kept) if old in value] for name, value in indices.items()}
    if settings.get("kv_source_layers"):  # A layer that shares keys reads those of the last one that has its own.
        owners = [new for new, old in enumerate(kept) if sources[old] == old]
        changes["kv_source_layers"] = [max(each for each in owners if each <= new) for new in range(len(kept))]
    if own:
        changes["per_layer_config"] = {str(new): own[old] for new, old in enumerate(kept) if old in own}
    return settings | changes
