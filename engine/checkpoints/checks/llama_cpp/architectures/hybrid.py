"""The architectures in which some or all blocks are recurrent or convolutional."""

from .architecture import (
    ATTENTION,
    EXPERTS,
    FUSED_ATTENTION,
    FUSED_GATE,
    GATED_MLP,
    MLP,
    NORM_PER_HEAD,
    NORMS,
    POST_NORMS,
    QK_NORMS,
    RMS_NORM,
    SECTIONS,
    SHARED_EXPERT,
    UNTIED,
    WIDE_EXPERTS,
    Architecture,
)

_MAMBA_KEYS = "ssm.conv_kernel ssm.inner_size ssm.state_size ssm.time_step_rank"
_MAMBA2_KEYS = f"{_MAMBA_KEYS} ssm.group_count"
_SSM = "ssm_in ssm_conv1d ssm_dt.bias ssm_a ssm_d ssm_out"
_MAMBA = f"{_SSM} ssm_x ssm_dt"
_MAMBA2 = f"{_SSM} ssm_norm"
_SSM_NORMS = "ssm_dt_norm ssm_b_norm ssm_c_norm"
_DELTA_NET = "ssm_conv1d ssm_dt.bias ssm_a ssm_norm ssm_out"
_QWEN_NEXT = f"attn_norm post_attention_norm ({ATTENTION} {QK_NORMS} | {_DELTA_NET} ssm_ba)"
_QWEN35 = (
    f"attn_norm post_attention_norm ({ATTENTION} {QK_NORMS} | {_DELTA_NET} ssm_alpha ssm_beta | "
    f"{_DELTA_NET} ssm_beta_alpha)"
)
_QWEN_EXPERTS = f"{EXPERTS} {SHARED_EXPERT} ffn_gate_inp_shexp"
_QWEN_KEYS = f"{RMS_NORM} {_MAMBA2_KEYS}"
_QWEN_OPTIONAL = "attn_gate attn_qkv_gate ssm_in"
_QWEN_SHAPES = {"attn_q": "2*queries width", "attn_qkv": "? width", "ssm_out": "width ?"}
_LFM2 = f"{NORMS} ({ATTENTION} {QK_NORMS} | shortconv.conv shortconv.in_proj shortconv.out_proj)"
_LFM2_KEYS = f"{RMS_NORM} shortconv.l_cache"

ARCHITECTURES = {
    "mamba": Architecture(f"attn_norm {_MAMBA} ssm_conv1d.bias", f"{RMS_NORM} {_MAMBA_KEYS}"),
    "mamba2": Architecture(f"attn_norm {_MAMBA2} ssm_conv1d.bias", f"{RMS_NORM} {_MAMBA2_KEYS}"),
    "falcon-h1": Architecture(
        f"{NORMS} {ATTENTION} {_SSM} {GATED_MLP}", f"{RMS_NORM} {_MAMBA2_KEYS}", optional="ssm_norm"
    ),
    "jamba": Architecture(
        f"{NORMS} ({ATTENTION} | {_MAMBA} ssm_conv1d.bias {_SSM_NORMS}) ({GATED_MLP} | {EXPERTS})",
        f"{RMS_NORM} {_MAMBA_KEYS}",
        shapes=WIDE_EXPERTS,
        has_irregular_experts=True,
    ),
    "plamo2": Architecture(
        f"{NORMS} {POST_NORMS} ({FUSED_ATTENTION} {QK_NORMS} | {_MAMBA} {_SSM_NORMS}) {MLP}",
        f"{RMS_NORM} {_MAMBA2_KEYS}",
        shapes=FUSED_GATE | NORM_PER_HEAD,
    ),
    "granitehybrid": Architecture(
        f"{NORMS} ({ATTENTION} | {_MAMBA2}) ({GATED_MLP} | {EXPERTS}) ({SHARED_EXPERT} |)",
        f"{RMS_NORM} {_MAMBA2_KEYS}",
        shapes=WIDE_EXPERTS,
    ),
    "nemotron_h nemotron_h_moe": Architecture(  # Its experts may work in a narrower space, and vary in number.
        f"attn_norm ({ATTENTION} | {_MAMBA2} | {MLP} | "
        "ffn_gate_inp exp_probs_b.bias ffn_up_exps ffn_down_exps ffn_up_shexp ffn_down_shexp)",
        _MAMBA2_KEYS,
        optional="ffn_latent_down ffn_latent_up post_attention_norm",
        shapes={"ffn_gate_inp": "? width", "ffn_up_exps": "? expert ?", "ffn_down_exps": "? ? expert"},
        has_irregular_experts=True,
    ),
    "qwen3next": Architecture(
        f"{_QWEN_NEXT} {_QWEN_EXPERTS}", _QWEN_KEYS, optional=_QWEN_OPTIONAL, shapes=_QWEN_SHAPES
    ),
    "qwen35": Architecture(
        f"{_QWEN35} {GATED_MLP}", f"{_QWEN_KEYS} {SECTIONS}", optional=_QWEN_OPTIONAL, shapes=_QWEN_SHAPES
    ),
    "qwen35moe": Architecture(
        f"{_QWEN35} {_QWEN_EXPERTS}", f"{_QWEN_KEYS} {SECTIONS}", optional=_QWEN_OPTIONAL, shapes=_QWEN_SHAPES
    ),
    "lfm2": Architecture(
        f"{_LFM2} {GATED_MLP}", _LFM2_KEYS, "token_embd token_embd_norm", f"{EXPERTS} exp_probs_b dense_2 token_types"
    ),
    "lfm2moe": Architecture(
        f"{_LFM2} ({GATED_MLP} | {EXPERTS} exp_probs_b.bias)",
        f"{_LFM2_KEYS} expert_feed_forward_length expert_gating_func",
        "token_embd token_embd_norm",
        "dense_2",
    ),
    "kimi-linear": Architecture(
        f"{NORMS} attn_output ({GATED_MLP} | {EXPERTS} exp_probs_b.bias) (attn_q | attn_q_a attn_q_a_norm attn_q_b) "
        "(attn_kv_a_mqa attn_kv_a_norm |) (attn_kv_b | attn_k_b attn_v_b |)",
        f"{RMS_NORM} attention.key_length_mla attention.value_length_mla attention.kv_lora_rank kda.head_dim "
        "ssm.conv_kernel expert_feed_forward_length expert_gating_func expert_shared_count",
        UNTIED,
        f"{SHARED_EXPERT} attn_k attn_v ssm_a ssm_beta ssm_dt "
        "ssm_conv1d_q ssm_conv1d_k ssm_conv1d_v ssm_f_a ssm_f_b ssm_g_a ssm_g_b ssm_norm",
        dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_qkv"), "? width") | {"attn_output": "width ?"},
    ),
}
