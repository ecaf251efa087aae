"""The notation in which an architecture is described, and the parts that many architectures share.

A list of tensors is a string of names without `.weight`. `name+bias` is a weight and its bias, and `(a b | c)` asks
for either a and b, or c. A shape is a string of the sizes that shapes.py defines, in PyTorch's order, with `?` for any.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

RMS_NORM = "attention.layer_norm_rms_epsilon"
LAYER_NORM = "attention.layer_norm_epsilon"
WINDOW = "attention.sliding_window"
SECTIONS = "rope.dimension_sections"

TIED = "token_embd output_norm"
UNTIED = f"{TIED} output"
NORMS = "attn_norm ffn_norm"
BIASED_NORMS = "attn_norm+bias ffn_norm+bias"
POST_NORMS = "post_attention_norm post_ffw_norm"
QK_NORMS = "attn_q_norm attn_k_norm"
ATTENTION = "attn_q attn_k attn_v attn_output"
FUSED_ATTENTION = "attn_qkv attn_output"
LATENT_ATTENTION = (
    "(attn_q | attn_q_a attn_q_a_norm attn_q_b) attn_kv_a_mqa attn_kv_a_norm (attn_kv_b | attn_k_b attn_v_b) "
    "attn_output"
)
MLP = "ffn_up ffn_down"
BIASED_MLP = "ffn_up+bias ffn_down+bias"
GATED_MLP = f"ffn_gate {MLP}"
EXPERTS = "ffn_gate_inp ffn_gate_exps ffn_up_exps ffn_down_exps"
SHARED_EXPERT = "ffn_gate_shexp ffn_up_shexp ffn_down_shexp"

SHAPES = {
    name: shape
    for shape, names in {
        "vocabulary width": "token_embd output",
        "vocabulary ?": "per_layer_token_embd",
        "context width": "position_embd",
        "width": f"output_norm token_embd_norm {NORMS} {POST_NORMS} attn_output_norm layer_output_norm",
        "queries width": "attn_q",
        "keys width": "attn_k",
        "values width": "attn_v",
        "qkv width": "attn_qkv",
        "width attended": "attn_output attn_o",
        "head": QK_NORMS,
        "heads": "attn_sinks",
        "query_rank width": "attn_q_a",
        "queries query_rank": "attn_q_b",
        "latent_rank": "attn_kv_a_norm",
        "feed_forward width": "ffn_gate ffn_up",
        "width feed_forward": "ffn_down",
        "experts width": "ffn_gate_inp",
        "experts expert width": "ffn_gate_exps ffn_up_exps",
        "experts 2*expert width": "ffn_gate_up_exps",
        "experts width expert": "ffn_down_exps",
        "shared_expert width": "ffn_gate_shexp ffn_up_shexp",
        "width shared_expert": "ffn_down_shexp",
        "? width": "ssm_in attn_kv_a_mqa shortconv.in_proj",
        "width inner": "ssm_out",
        "? kernel": "ssm_conv1d",
    }.items()
    for name in names.split()
}
FUSED_GATE = {"ffn_up": "2*feed_forward width"}
NORM_PER_HEAD = {"attn_q_norm": "heads head", "attn_k_norm": "kv_heads head"}
NORM_OVER_HEADS = {"attn_q_norm": "queries", "attn_k_norm": "keys"}
WIDE_EXPERTS = {  # As wide as feed_forward_length, whatever expert_feed_forward_length says.
    name: SHAPES[name].replace("expert ", "feed_forward ") for name in ("ffn_gate_exps", "ffn_up_exps")
} | {"ffn_down_exps": "experts width feed_forward"}

Part = list[frozenset[str]]
"""The sets of tensors of which a model needs one."""


@dataclass(frozen=True)
class Architecture:
    """The keys and tensors that llama.cpp needs for one architecture, and the further modules that it accepts.

    `keys` adds to those that every architecture needs, and `shapes` overrides `SHAPES`. `outside` lists the tensors
    outside the blocks. If the architecture has an encoder, `block` is its decoder's block, or None if it has none.
    """

    block: str | None
    keys: str = RMS_NORM
    outside: str = TIED
    optional: str = ""
    shapes: Mapping[str, str] = field(default_factory=dict)
    encoder_block: str | None = None
    is_always_tied: bool = False
    has_irregular_experts: bool = False
    """Whether any block may be dense or have experts, whatever the metadata says."""


def parts_of(tensors: str) -> list[Part]:
    """Parse a list of tensors."""
    expanded = re.sub(r"([\w.]+)\+bias", r"\1 \1.bias", tensors)
    parts = re.findall(r"\(.*?\)|\S+", expanded)
    return [[frozenset(choice.split()) for choice in part.strip("()").split("|")] for part in parts]
