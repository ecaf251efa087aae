"""Tells from a tensor's name what part it plays in a model, and so whether it may be zero."""

import re
from enum import Enum, auto

from weighbridge.engine.checkpoints.stored import StoredTensor


class Role(Enum):
    EMBEDDING = auto()
    """The token embedding or the output layer. Any number of its rows may be padding, but not all."""
    INPUT_PROJECTION = auto()
    """A matrix that an attention or MLP block reads its input with. No model starts with it at zero."""
    OUTPUT_PROJECTION = auto()
    """A block's last matrix. It is zero where a layer is meant to pass its input through."""
    NORM = auto()
    """The scale of a layer's norm, or of the final norm."""
    LORA_FACTOR = auto()
    OTHER_MATRIX = auto()


# Tables, masks, zero points and optimizer state, in which any pattern of zeros is possible.
_NOT_WEIGHTS = re.compile(
    r"(^|[._])(pos|positions?|positional|wpe|pe|rope|rotary|sin|cos|mask|masks|filters?|window|bias|biases|lora_embedding"
    r"|q?zeros|zero_point|g_idx|ids|index|indices|state\.[0-9]+|optimizer|optim|exp_avg|momentum)($|[._])"
)
_WEIGHT_SUFFIX = re.compile(r"(\.weight|\.qweight|\.weight_packed|_blocks)$")
_LORA_FACTOR = re.compile(r"(^|[._])lora[._]")
_NORM = re.compile(
    r"(^|model\.)norm\.weight$|(^|\.)(input_layernorm|post_attention_layernorm|ln_[12f]"
    r"|(attn|attention|ffn|output)_norm)\.weight$"
)
_ROLE_BY_MODULE = {
    Role.EMBEDDING: re.compile(
        r"(^|\.)(embed_tokens|tok_embeddings|word_embeddings|token_embd|wte|embed_in|embed_out|lm_head)$|^(output|shared)$"
    ),
    Role.INPUT_PROJECTION: re.compile(
        r"\.(([qkv]|qkv|gate|up|gate_up)_proj|(attn|ffn)_([qkv]|qkv|gate|up)(_exps)?|attention\.w[qkv]|feed_forward\.w[13]"
        r"|c_attn|c_fc|query_key_value|dense_h_to_4h|self\.(query|key|value)|intermediate\.dense|fc1)$"
    ),
    Role.OUTPUT_PROJECTION: re.compile(
        r"\.((o|out|down|c)_proj|attn_output|ffn_down(_exps)?|attention\.wo|feed_forward\.w2|dense_4h_to_h"
        r"|(attention|output)\.dense|fc2)$"
    ),
}


def role_of(tensor: StoredTensor) -> Role | None:
    """Return the tensor's role, or None if zeros in it say nothing."""
    if len(tensor.shape) < 2:
        return Role.NORM if _NORM.search(tensor.name) else None
    if _NOT_WEIGHTS.search(tensor.name) or tensor.dtype.name in ("bool", "int64"):
        return None
    if _LORA_FACTOR.search(tensor.name):
        return Role.LORA_FACTOR
    module = _WEIGHT_SUFFIX.sub("", tensor.name)
    return next((role for role, pattern in _ROLE_BY_MODULE.items() if pattern.search(module)), Role.OTHER_MATRIX)


def is_layer_weight(tensor: StoredTensor) -> bool:
    """Return whether the tensor is a layer's weight, rather than a scale or a parameter of another kind."""
    return bool(_WEIGHT_SUFFIX.search(tensor.name))
