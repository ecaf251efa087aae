"""The architectures whose blocks all have attention and a plain feed-forward layer."""

from dataclasses import replace

from .architecture import (
    ATTENTION,
    BIASED_MLP,
    BIASED_NORMS,
    FUSED_ATTENTION,
    FUSED_GATE,
    GATED_MLP,
    LATENT_ATTENTION,
    LAYER_NORM,
    MLP,
    NORM_OVER_HEADS,
    NORM_PER_HEAD,
    NORMS,
    POST_NORMS,
    QK_NORMS,
    RMS_NORM,
    SECTIONS,
    TIED,
    UNTIED,
    WINDOW,
    Architecture,
)

_LLAMA = f"{NORMS} {ATTENTION} {GATED_MLP}"
_QWEN3 = f"{_LLAMA} {QK_NORMS}"
_GEMMA3 = f"{_QWEN3} {POST_NORMS}"
_OLMO2 = f"{ATTENTION} {QK_NORMS} {GATED_MLP} {POST_NORMS}"
_UNGATED = f"{NORMS} {ATTENTION} {MLP}"
_GPT2 = f"{BIASED_NORMS} attn_qkv+bias attn_output+bias {BIASED_MLP}"
_STARCODER2 = f"{BIASED_NORMS} {ATTENTION} attn_output.bias {BIASED_MLP}"
_BIASED_TIED = "token_embd output_norm+bias"
_BIASED_UNTIED = f"{_BIASED_TIED} output"
PER_LAYER_INPUTS = "per_layer_token_embd per_layer_model_proj per_layer_proj_norm"
_T5_ENCODER = f"{NORMS} attn_q attn_k attn_v attn_o {MLP}"
_T5_DECODER = f"{_T5_ENCODER} cross_attn_norm cross_attn_q cross_attn_k cross_attn_v cross_attn_o"
_T5 = Architecture(
    None,
    f"{RMS_NORM} attention.relative_buckets_count",
    "token_embd enc.output_norm",
    "ffn_gate attn_rel_b cross_attn_rel_b",
    encoder_block=_T5_ENCODER,
)
_COHERE = Architecture(f"attn_norm {ATTENTION} {GATED_MLP}", LAYER_NORM, is_always_tied=True)

BERT_ATTENTION = f"{ATTENTION} attn_output_norm+bias layer_output_norm+bias"
BERT = Architecture(
    f"{BERT_ATTENTION} {MLP}", LAYER_NORM, "token_embd token_embd_norm+bias", "token_types", is_always_tied=True
)

ARCHITECTURES = {
    "qwen2 exaone smollm3 dream llada ernie4_5 paddleocr": Architecture(_LLAMA),
    "baichuan internlm2 xverse": Architecture(_LLAMA, outside=UNTIED),
    "qwen": Architecture(
        f"{NORMS} attn_qkv+bias attn_output {GATED_MLP}",
        outside=UNTIED,
        shapes={
            "attn_qkv": "3*width width",
            "ffn_gate": "halved width",
            "ffn_up": "halved width",
            "ffn_down": "width halved",
        },
    ),
    "qwen2vl": Architecture(_LLAMA, SECTIONS),
    "qwen3 hunyuan-dense hunyuan_vl maincoder": Architecture(_QWEN3, optional="dense_2"),
    "qwen3vl": Architecture(_QWEN3, f"{RMS_NORM} {SECTIONS}", shapes={"output": "? width"}),
    "gemma eurobert": Architecture(_LLAMA, is_always_tied=True),
    "gemma2": Architecture(f"{_LLAMA} {POST_NORMS}", is_always_tied=True),
    "gemma3": Architecture(_GEMMA3, optional="dense_2 dense_3"),
    "gemma-embedding": Architecture(_GEMMA3, f"{RMS_NORM} {WINDOW}", optional="dense_2 dense_3"),
    "gemma3n": Architecture(
        f"{_GEMMA3} inp_gate proj post_norm laurel_l laurel_r laurel_post_norm altup_router altup_router_norm "
        "altup_predict_coef altup_correct_coef altup_correct_scale",
        f"{RMS_NORM} {WINDOW}",
        f"{TIED} {PER_LAYER_INPUTS} altup_proj altup_unembd_proj",
    ),
    "phi2": Architecture(
        f"attn_norm+bias {ATTENTION} attn_output.bias {BIASED_MLP}", LAYER_NORM, f"{_BIASED_TIED} output+bias"
    ),
    "phi3 chatglm": Architecture(_UNGATED, shapes=FUSED_GATE),
    "glm4": Architecture(f"{_UNGATED} {POST_NORMS}", shapes=FUSED_GATE),
    "arcee": Architecture(_UNGATED),
    "apertus": Architecture(f"{_UNGATED} {QK_NORMS}", outside=UNTIED),
    "olmo": Architecture(f"{ATTENTION} {GATED_MLP}", LAYER_NORM, "token_embd"),
    "olmo2": Architecture(_OLMO2, outside=UNTIED, shapes=NORM_OVER_HEADS),
    "exaone4": Architecture(_OLMO2),
    "command-r": replace(_COHERE, optional=QK_NORMS, shapes=NORM_PER_HEAD),
    "cohere2": replace(_COHERE, keys=f"{LAYER_NORM} {WINDOW} logit_scale"),
    "chameleon": Architecture(_QWEN3, shapes=NORM_PER_HEAD),
    "stablelm": Architecture(
        f"attn_norm+bias {ATTENTION} {GATED_MLP}", LAYER_NORM, _BIASED_UNTIED, f"ffn_norm {QK_NORMS}", NORM_PER_HEAD
    ),
    "orion": Architecture(f"{BIASED_NORMS} {ATTENTION} {GATED_MLP}", LAYER_NORM, _BIASED_UNTIED),
    "nemotron": Architecture(f"{BIASED_NORMS} {ATTENTION} {MLP}", LAYER_NORM, _BIASED_UNTIED),
    "deci": Architecture(f"(attn_norm {ATTENTION} | attn_norm attn_output |) (ffn_norm {GATED_MLP} |)"),
    "seed_oss": Architecture(f"attn_norm post_attention_norm {ATTENTION} {GATED_MLP}"),
    "pangu-embedded": Architecture(f"{_LLAMA} attn_output.bias"),
    "bitnet": Architecture(f"{_LLAMA} attn_sub_norm ffn_sub_norm", is_always_tied=True),
    "openelm": Architecture(f"{NORMS} {FUSED_ATTENTION} {QK_NORMS} {GATED_MLP}", is_always_tied=True),
    "plamo": Architecture(f"attn_norm {ATTENTION} {GATED_MLP}", outside=UNTIED),
    "plamo3": Architecture(f"{NORMS} {POST_NORMS} {FUSED_ATTENTION} {QK_NORMS} {MLP}", shapes=FUSED_GATE),
    "minicpm3": Architecture(
        f"{NORMS} {LATENT_ATTENTION} {GATED_MLP}", f"{RMS_NORM} attention.kv_lora_rank attention.q_lora_rank"
    ),
    "plm": Architecture(f"{NORMS} {LATENT_ATTENTION} {MLP}", f"{RMS_NORM} attention.kv_lora_rank", is_always_tied=True),
    "cogvlm": Architecture(
        f"{NORMS} {FUSED_ATTENTION} {GATED_MLP} vis_attn_qkv vis_attn_output vis_gate vis_up vis_down",
        shapes={"attn_qkv": "3*queries width"},
    ),
    "gpt2 starcoder": Architecture(_GPT2, LAYER_NORM, f"{_BIASED_TIED} position_embd"),
    "gptneox": Architecture(_GPT2, f"{LAYER_NORM} use_parallel_residual", _BIASED_UNTIED),
    "bloom": Architecture(_GPT2, LAYER_NORM, f"{_BIASED_TIED} token_embd_norm+bias"),
    "jais": Architecture(f"{_GPT2} ffn_gate+bias", LAYER_NORM, _BIASED_UNTIED),
    "starcoder2 jais2": Architecture(_STARCODER2, LAYER_NORM, _BIASED_TIED),
    "codeshell": Architecture(_STARCODER2, LAYER_NORM, "output output_norm+bias", "token_embd"),
    "falcon": Architecture(f"attn_norm+bias {FUSED_ATTENTION} {MLP}", LAYER_NORM, _BIASED_TIED, "attn_norm_2"),
    "mpt": Architecture(
        f"{NORMS} {FUSED_ATTENTION} {MLP}", LAYER_NORM, TIED, f"{QK_NORMS} ffn.act position_embd", NORM_OVER_HEADS
    ),
    "bert": replace(BERT, outside=f"{BERT.outside} position_embd"),
    "jina-bert-v3": BERT,
    "modern-bert": Architecture(
        f"ffn_norm {FUSED_ATTENTION} {MLP}",
        LAYER_NORM,
        f"{TIED} token_embd_norm",
        "attn_norm token_types",
        {"ffn_up": "? width", "attn_qkv": "3*width width"},
        is_always_tied=True,
    ),
    "neo-bert": Architecture(
        f"{NORMS} {FUSED_ATTENTION} {MLP}", outside="token_embd enc.output_norm", shapes=FUSED_GATE, is_always_tied=True
    ),
    "t5encoder": _T5,
    "t5": replace(_T5, block=_T5_DECODER, outside=f"{_T5.outside} dec.output_norm"),
}
