"""The decoder-only language models that transformers builds, and a full-size config for each."""

import json

import transformers
from transformers.models.auto import modeling_auto

from support.versions import require_model_type

FINE_TUNED_FAMILIES = (
    *("llama4", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_moe", "qwen3_next", "qwen3_5"),
    *("qwen3_5_moe", "gemma2", "gemma3", "gemma3n", "gemma4", "mistral3", "ministral", "mixtral", "deepseek_v2"),
    *("deepseek_v3", "gpt_oss", "glm4_moe", "phi", "phi3", "phimoe", "granitemoehybrid", "mamba", "mamba2"),
    *("falcon_mamba", "falcon_h1", "jamba", "nemotron_h", "lfm2", "lfm2_moe", "olmo2", "olmo3", "olmoe", "mllama"),
)
_PAIRS_OF_MODELS = ("musicgen", "musicgen_melody", "vision-encoder-decoder")
"""Encoder-decoders that are put together from other models."""


def _text(**settings):
    return {"text_config": settings}


def _rope(**settings):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 10000.0, **settings}}


_HALF_ROTARY = _rope(partial_rotary_factor=0.5)
_INDEXER = {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 256}
_INDEXER |= {"indexer_budget": 2048, "indexer_compress_ratio": 4}
_COMPASS = {"rope_parameters": {"full_attention": _rope()["rope_parameters"]}}
COMPLETIONS = {
    "aya_vision": {"vision_config": {"model_type": "siglip_vision_model", "vision_use_head": False}},
    "chameleon": {"vocabulary_map": {"<image>": 8711}},
    "cohere_compass": _text(**_COMPASS),
    "cohere_compass_text": _COMPASS,
    "dbrx": {"d_model": 2048, "attn_config": {"rope_theta": 500000.0, "clip_qkv": 8}},
    "deepseek_ocr2": _text(num_hidden_layers=12, mlp_layer_types=["dense"] + ["sparse"] * 11, num_experts_per_tok=6),
    "deepseek_v2": {"num_experts_per_tok": 6},
    "diffusion_gemma": _text(num_experts=128, top_k_experts=8, moe_intermediate_size=704),
    "dots1": {"n_routed_experts": 128, "n_shared_experts": 2, "num_experts_per_tok": 6},
    "gemma4_assistant": _text(hidden_size_per_layer_input=0, vocab_size_per_layer_input=0),
    **{kind: _text(**_HALF_ROTARY) for kind in ("glm46v", "glm4v", "glmga")},
    "glm4v_moe": _text(head_dim=128),
    "granite4_vision": {"deepstack_layer_map": [[-1, 0]], "downsample_rate": "4/8"},
    **{kind: {"head_dim": 128} for kind in ("hunyuan_v1_dense", "hunyuan_v1_moe", "ministral")},
    "hunyuan_vl": _text(head_dim=128, **_rope(mrope_section=[16, 16, 16, 16])),
    "lfm2_moe": {"layer_types": ["conv", "conv", "full_attention", "conv"] * 8},
    "nemotron": {"num_key_value_heads": 8},
    "qwen3_omni_moe_thinker": _text(head_dim=128),
    "qwen4_exp": _text(**_INDEXER),
    "qwen4_exp_text": _INDEXER,
    "reformer": {"is_decoder": True, "axial_pos_shape": [32, 32]},
    "step3p7": _text(sliding_window=512),
    "xmod": {"default_language": "en_XX"},
}
"""Settings for the types whose default config transformers itself cannot build or run."""


def model_types():
    names = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES | modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    return [kind for kind in sorted(names) if not _is_encoder_decoder(kind)]


def _is_encoder_decoder(kind):
    return kind in _PAIRS_OF_MODELS or config_of(kind).get("is_encoder_decoder", False)


def config_of(kind):
    """Return the type's default config, completed if it needs that, as transformers writes it to config.json."""
    require_model_type(kind)
    settings = json.loads(json.dumps(COMPLETIONS.get(kind, {})))  # A copy, since transformers changes what it is given.
    return json.loads(transformers.CONFIG_MAPPING[kind](**settings).to_json_string(use_diff=False))
