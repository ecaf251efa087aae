"""The architectures with attention in every block that have, or may have, a mixture of experts."""

from dataclasses import replace

from .architecture import (
    ATTENTION,
    BIASED_NORMS,
    EXPERTS,
    FUSED_ATTENTION,
    GATED_MLP,
    LATENT_ATTENTION,
    LAYER_NORM,
    MLP,
    NORM_OVER_HEADS,
    NORMS,
    POST_NORMS,
    QK_NORMS,
    RMS_NORM,
    SECTIONS,
    SHARED_EXPERT,
    TIED,
    UNTIED,
    WIDE_EXPERTS,
    WINDOW,
    Architecture,
)
from .dense import BERT, BERT_ATTENTION, PER_LAYER_INPUTS

_BASE = f"{NORMS} {ATTENTION}"
_DENSE_OR_EXPERTS = f"({GATED_MLP} | {EXPERTS})"
_DENSE_OR_SHARED = f"({GATED_MLP} | {EXPERTS} {SHARED_EXPERT})"
_DENSE_OR_BIASED = f"({GATED_MLP} | {EXPERTS} exp_probs_b.bias)"
_UNGATED_EXPERTS = "ffn_gate_inp ffn_up_exps ffn_down_exps"
_EXPERT_KEYS = f"{RMS_NORM} expert_feed_forward_length"
_SHARED_KEYS = f"{_EXPERT_KEYS} expert_shared_count"
_WINDOW_KEYS = f"{WINDOW} attention.sliding_window_pattern"
_ROUTER_BIAS = "exp_probs_b"
_ANY_SHARED_WIDTH = {"ffn_gate_shexp": "? width", "ffn_up_shexp": "? width", "ffn_down_shexp": "width ?"}
_ANY_KV_HEADS = {"attn_k": "? width", "attn_v": "? width"}
_LLAMA = Architecture(f"{_BASE} {_DENSE_OR_EXPERTS} ({SHARED_EXPERT} |)", shapes=WIDE_EXPERTS)
_DEEPSEEK2 = Architecture(
    f"{NORMS} {LATENT_ATTENTION} {_DENSE_OR_SHARED}", f"{_SHARED_KEYS} attention.kv_lora_rank", optional=_ROUTER_BIAS
)

ARCHITECTURES = {
    "llama llama-embed refact minicpm": _LLAMA,
    "mistral3": replace(_LLAMA, optional="ffn_norm_ada_down ffn_norm_ada_up"),
    "granite granitemoe": replace(_LLAMA, keys=f"{RMS_NORM} logit_scale"),
    "llama4": Architecture(
        f"{_BASE} {_DENSE_OR_SHARED}", f"{_EXPERT_KEYS} interleave_moe_layer_step", shapes=_ANY_SHARED_WIDTH
    ),
    "qwen2moe": Architecture(f"{_BASE} {EXPERTS} {SHARED_EXPERT} ffn_gate_inp_shexp", outside=UNTIED),
    "qwen3moe rnd1": Architecture(f"{_BASE} {QK_NORMS} {EXPERTS}"),
    "qwen3vlmoe": Architecture(f"{_BASE} {QK_NORMS} {EXPERTS}", f"{RMS_NORM} {SECTIONS}"),
    "gemma4": Architecture(  # Its last blocks may reuse the keys and values of earlier ones.
        f"{NORMS} {POST_NORMS} attn_q attn_q_norm (attn_k attn_k_norm |) attn_output {GATED_MLP} "
        f"({EXPERTS} |) (inp_gate proj post_norm |)",
        f"{RMS_NORM} {_WINDOW_KEYS} attention.key_length_swa attention.value_length_swa "
        "embedding_length_per_layer_input",
        f"{TIED} rope_freqs ({PER_LAYER_INPUTS} |)",
        "attn_v layer_output_scale pre_ffw_norm_2 post_ffw_norm_1 post_ffw_norm_2",
        has_irregular_experts=True,
    ),
    "gpt-oss": Architecture(
        f"attn_norm post_attention_norm {ATTENTION} attn_output.bias attn_sinks "
        "ffn_gate_inp+bias ffn_gate_exps+bias ffn_up_exps+bias ffn_down_exps+bias",
        f"{_EXPERT_KEYS} {WINDOW}",
        UNTIED,
    ),
    "deepseek": Architecture(f"{_BASE} {_DENSE_OR_SHARED}", _SHARED_KEYS),
    "deepseek2 mistral4": _DEEPSEEK2,
    "deepseek2-ocr": Architecture(
        f"{_BASE} {_DENSE_OR_SHARED}", _SHARED_KEYS, optional=_ROUTER_BIAS, shapes=_ANY_KV_HEADS
    ),
    "glm4moe": Architecture(
        f"attn_norm post_attention_norm {ATTENTION} {_DENSE_OR_BIASED} ({SHARED_EXPERT} |)",
        _SHARED_KEYS,
        optional=QK_NORMS,
    ),
    "glm-dsa": replace(
        _DEEPSEEK2,
        keys=f"{_DEEPSEEK2.keys} attention.q_lora_rank attention.indexer.head_count attention.indexer.key_length "
        "attention.indexer.top_k",
        optional=f"{_ROUTER_BIAS} indexer.attn_k indexer.attn_q_b indexer.k_norm indexer.proj",
    ),
    "phimoe": Architecture(
        f"{BIASED_NORMS} {ATTENTION} attn_output.bias {EXPERTS}",
        outside="token_embd output_norm+bias output+bias",
        shapes=WIDE_EXPERTS,
    ),
    "olmoe": Architecture(f"{_BASE} {QK_NORMS} {EXPERTS}", outside=UNTIED, shapes=WIDE_EXPERTS | NORM_OVER_HEADS),
    "llada-moe": Architecture(f"{_BASE} {QK_NORMS} {EXPERTS}", outside=UNTIED),
    "grok": Architecture(f"{_BASE} attn_output_norm {EXPERTS} (post_ffw_norm | layer_output_norm)", optional=GATED_MLP),
    "dbrx": Architecture(
        f"attn_norm attn_output_norm {FUSED_ATTENTION} {EXPERTS}",
        f"{LAYER_NORM} attention.clamp_kqv",
        UNTIED,
        shapes=WIDE_EXPERTS,
    ),
    "arctic": Architecture(
        f"{_BASE} {GATED_MLP} ffn_norm_exps {EXPERTS}",
        shapes=WIDE_EXPERTS | dict.fromkeys(GATED_MLP.split(), "width width"),
    ),
    "bailingmoe": Architecture(f"{_BASE} {EXPERTS} {SHARED_EXPERT}", _SHARED_KEYS, UNTIED),
    "bailingmoe2": Architecture(
        f"{NORMS} {FUSED_ATTENTION} {QK_NORMS} {_DENSE_OR_SHARED}",
        f"{_SHARED_KEYS} expert_gating_func",
        UNTIED,
        f"{_ROUTER_BIAS} layer_output_norm",
        _ANY_SHARED_WIDTH,
    ),
    "dots1": Architecture(f"{_BASE} {QK_NORMS} {_DENSE_OR_SHARED}", _SHARED_KEYS, UNTIED, _ROUTER_BIAS, _ANY_KV_HEADS),
    "afmoe": Architecture(
        f"{_BASE} {QK_NORMS} {POST_NORMS} attn_gate {_DENSE_OR_BIASED} ({SHARED_EXPERT} |)", _SHARED_KEYS
    ),
    "ernie4_5-moe": Architecture(
        f"{_BASE} {_DENSE_OR_EXPERTS} ({SHARED_EXPERT} |)",
        f"{_EXPERT_KEYS} interleave_moe_layer_step",
        optional=_ROUTER_BIAS,
    ),
    "exaone-moe": Architecture(
        f"{_BASE} {QK_NORMS} {_DENSE_OR_SHARED}", f"{_EXPERT_KEYS} {WINDOW} expert_gating_func", UNTIED, _ROUTER_BIAS
    ),
    "hunyuan-moe": Architecture(f"{_BASE} {QK_NORMS} {EXPERTS} {SHARED_EXPERT}", _EXPERT_KEYS, shapes=WIDE_EXPERTS),
    "smallthinker": Architecture(f"{_BASE} {EXPERTS}"),
    "grovemoe": Architecture(
        f"{_BASE} {QK_NORMS} {EXPERTS} ffn_gate_chexps ffn_up_chexps ffn_down_chexps",
        f"{_EXPERT_KEYS} expert_group_scale experts_per_group",
    ),
    "minimax-m2": Architecture(
        f"{_BASE} {QK_NORMS} {EXPERTS} exp_probs_b.bias", _EXPERT_KEYS, UNTIED, shapes=WIDE_EXPERTS | NORM_OVER_HEADS
    ),
    "mimo2 step35": Architecture(
        f"{_BASE} ({GATED_MLP} | {EXPERTS} |)",
        f"{_EXPERT_KEYS} {_WINDOW_KEYS}",
        UNTIED,
        f"{QK_NORMS} {SHARED_EXPERT} {_ROUTER_BIAS} attn_gate attn_sinks layer_output_norm",
        has_irregular_experts=True,
    ),
    "nomic-bert": replace(BERT, block=f"{BERT_ATTENTION} ({GATED_MLP} | {_UNGATED_EXPERTS})", shapes=WIDE_EXPERTS),
    "nomic-bert-moe": replace(BERT, block=f"{BERT_ATTENTION} ({MLP} | {_UNGATED_EXPERTS})", shapes=WIDE_EXPERTS),
}
