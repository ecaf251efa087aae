"""Small GGUF headers, healthy and broken, with the errors that each should give.

One test checks the errors. A slow one checks that the real llama.cpp refuses exactly the files that have any.
"""

from typing import NamedTuple

from gguf import GGUFValueType as Type

from support.jobs import opened, returned
from support.llama_cpp import write_header
from weighbridge.engine.checkpoints.checks import against_llama
from weighbridge.engine.checkpoints.checks.llama_cpp import check_metadata

TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "a"]
METADATA = {
    "block_count": 2,
    "context_length": 128,
    "embedding_length": 48,
    "feed_forward_length": 80,
    "attention.head_count": 6,
    "attention.head_count_kv": 2,
    "attention.layer_norm_rms_epsilon": 1e-5,
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.tokens": TOKENS,
    "tokenizer.ggml.scores": [0.0] * 260,
    "tokenizer.ggml.token_type": [2, 3, 3, *[6] * 256, 1],
}


def in_blocks(shapes, numbers=(0, 1), suffix="weight"):
    return {f"blk.{number}.{name}.{suffix}": shape for number in numbers for name, shape in shapes.items()}


ATTENTION = {"attn_q": (48, 48), "attn_k": (16, 48), "attn_v": (16, 48), "attn_output": (48, 48)}
MLP = {"ffn_gate": (80, 48), "ffn_up": (80, 48), "ffn_down": (48, 80)}
BLOCK = {"attn_norm": (48,), "ffn_norm": (48,)} | ATTENTION | MLP
SHAPES = {"token_embd.weight": (260, 48), "output_norm.weight": (48,)} | in_blocks(BLOCK)
HEAD = {"output.weight": (260, 48)}
QK_NORMS = in_blocks({"attn_q_norm": (8,), "attn_k_norm": (8,)})
EXPERTS = in_blocks(dict.fromkeys(MLP) | {"ffn_gate_inp": (4, 48)} | {f"{name}_exps": (4, *MLP[name]) for name in MLP})
FOUR_EXPERTS = {"expert_count": 4, "expert_used_count": 2}
BPE = {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "qwen2", "tokenizer.ggml.merges": ["a a"]}
NARROW_BLOCK = in_blocks({"ffn_gate": (40, 48), "ffn_up": (40, 48), "ffn_down": (48, 40)}, [1])


class Case(NamedTuple):
    """Changes to a healthy Llama, in which None removes an entry, and the code and a phrase of its error, if any."""

    architecture: str = "llama"
    metadata: dict = {}  # noqa: RUF012
    shapes: dict = {}  # noqa: RUF012
    error: tuple = ()


CASES = {
    "a tied llama": Case(),
    "a llama with a head and rotary factors": Case(shapes=HEAD | {"rope_freqs.weight": (4,)}),
    "a qwen2 with biases": Case("qwen2", BPE, in_blocks({"attn_q": (48,), "attn_k": (16,)}, suffix="bias")),
    "a qwen3": Case("qwen3", BPE, QK_NORMS),
    "a mixtral": Case("llama", FOUR_EXPERTS, EXPERTS),
    "a phi3 with fused weights": Case(
        "phi3",
        {},
        in_blocks(
            dict.fromkeys(("attn_q", "attn_k", "attn_v", "ffn_gate")) | {"attn_qkv": (80, 48), "ffn_up": (160, 48)}
        ),
    ),
    "a width for each block": Case("deci", {"feed_forward_length": [80, 40]}, NARROW_BLOCK),
    "an empty block": Case(
        "deci",
        {
            "block_count": 3,
            "feed_forward_length": [80, 80, 0],
            "attention.head_count": [6, 6, 0],
            "attention.head_count_kv": [2, 2, 0],
        },
    ),
    "an end token out of range": Case(metadata={"tokenizer.ggml.eos_token_id": 260}),
    "too many scores": Case(metadata={"tokenizer.ggml.scores": [0.0] * 261}),
    "no context length": Case(metadata={"context_length": None}, error=("bad-metadata", "lacks llama.context_length")),
    "no block count": Case(metadata={"block_count": None}, error=("bad-metadata", "lacks llama.block_count")),
    "no epsilon": Case("gemma", {"attention.layer_norm_rms_epsilon": None}, error=("bad-metadata", "rms_epsilon")),
    "no head count": Case(metadata={"attention.head_count": None}, error=("bad-metadata", "head_count")),
    "no expert count": Case("llama", {}, EXPERTS, ("bad-metadata", "lacks llama.expert_count")),
    "a 64-bit count": Case(metadata={"block_count": (2, Type.UINT64)}, error=("bad-metadata", "is u64 and not u32")),
    "a width as text": Case(metadata={"embedding_length": "48"}, error=("bad-metadata", "is string and not u32")),
    "a whole rotary base": Case(metadata={"rope.freq_base": 10000}, error=("bad-metadata", "is u32 and not f32")),
    "an unknown rotary scaling": Case(metadata={"rope.scaling.type": "dynamic"}, error=("bad-metadata", "'dynamic'")),
    "a partial rotation": Case(metadata={"rope.dimension_count": 4}, error=("bad-metadata", "a head's size, 8")),
    "an absurd block count": Case(metadata={"block_count": 2**31}, error=("bad-metadata", "from 1 to 512")),
    "a short list of widths": Case(metadata={"feed_forward_length": [80]}, error=("bad-metadata", "each of the 2")),
    "more experts used than stored": Case(
        "llama", FOUR_EXPERTS | {"expert_used_count": 5}, EXPERTS, ("bad-metadata", "expert_used_count is 5")
    ),
    "an absent block": Case("qwen3", {"block_count": 3}, QK_NORMS, ("tensors-missing", "no tensors for blk.2")),
    "a gap in the blocks": Case(shapes=in_blocks(dict.fromkeys(BLOCK), [0]), error=("tensors-missing", "for blk.0")),
    "a surplus block": Case("gemma", {"block_count": 1}, error=("tensors-unused", "also has tensors for blk.1")),
    "an absent tensor": Case("qwen2", {}, {"blk.1.attn_v.weight": None}, ("tensors-missing", "blk.1.attn_v.weight")),
    "norms absent from every block": Case("qwen3", error=("tensors-missing", "blk.0.attn_k_norm.weight")),
    "an absent embedding": Case(shapes={"token_embd.weight": None}, error=("tensors-missing", "token_embd.weight")),
    "an absent head": Case("internlm2", error=("output-layer-missing", "output.weight")),
    "absent experts": Case("llama", FOUR_EXPERTS, error=("tensors-missing", "blk.0.ffn_down_exps.weight")),
    "a head that must be tied": Case("gemma", {}, HEAD, ("tensors-unused", "no place for output.weight")),
    "another architecture's norms": Case("llama", {}, QK_NORMS, ("tensors-unused", "blk.0.attn_q_norm.weight")),
    "a wrong width": Case("qwen2", {"embedding_length": 96}, error=("shape-mismatch", "qwen2.embedding_length = 96")),
    "a wrong feed-forward length": Case("gemma", {"feed_forward_length": 96}, error=("shape-mismatch", "[96, 48]")),
    "one narrow block": Case(
        "deci", {}, NARROW_BLOCK, ("shape-mismatch", "blk.1.ffn_gate.weight has the shape [40, 48]")
    ),
    "wrong key heads": Case(metadata={"attention.head_count_kv": 3}, error=("shape-mismatch", "head_count_kv = 3")),
    "wrong key heads in one block": Case(
        "deci", {"attention.head_count_kv": [2, 3]}, error=("shape-mismatch", "blk.1.attn_k")
    ),
    "unstated key heads": Case(
        metadata={"attention.head_count_kv": None}, error=("shape-mismatch", "no llama.attention.head_count_kv")
    ),
    "a wrong head size": Case("qwen3", {"attention.key_length": 16}, QK_NORMS, ("shape-mismatch", "key_length = 16")),
    "a wrong expert count": Case(
        "llama", FOUR_EXPERTS | {"expert_count": 8}, EXPERTS, ("shape-mismatch", "expert_count = 8")
    ),
    "a head of another vocabulary": Case(shapes={"output.weight": (256, 48)}, error=("shape-mismatch", "260 rows")),
    "more tokens than rows": Case(shapes={"token_embd.weight": (256, 48)}, error=("tokens-past-embedding", "256 rows")),
    "more rows than tokens": Case(shapes={"token_embd.weight": (264, 48)}, error=("shape-mismatch", "260 tokens")),
    "no tokenizer": Case(metadata={"tokenizer.ggml.model": None}, error=("tokenizer-missing", "tokenizer.ggml.model")),
    "no tokens": Case(metadata={"tokenizer.ggml.tokens": None}, error=("tokenizer-missing", "tokenizer.ggml.tokens")),
    "no merges": Case("qwen2", BPE | {"tokenizer.ggml.merges": None}, error=("bad-tokenizer", "tokenizer.ggml.merges")),
    "too few scores": Case(metadata={"tokenizer.ggml.scores": [0.0] * 259}, error=("bad-tokenizer", "259 entries")),
    "too few types": Case(metadata={"tokenizer.ggml.token_type": [1] * 259}, error=("bad-tokenizer", "259 entries")),
    "a repeated token": Case(
        metadata={"tokenizer.ggml.tokens": [*TOKENS[:-1], "<s>"]}, error=("bad-tokenizer", "'<s>' more than once")
    ),
    "a signed token id": Case(
        metadata={"tokenizer.ggml.bos_token_id": (1, Type.INT32)}, error=("bad-metadata", "is i32 and not u32")
    ),
}


def write_case(case, folder):
    metadata, shapes = (
        {key: value for key, value in entries.items() if value is not None}
        for entries in (METADATA | case.metadata, SHAPES | case.shapes)
    )
    return write_header(folder / "model.gguf", case.architecture, metadata, shapes)


def findings_in_header(path):
    """Return what `check` finds without reading the values, which these files do not have."""
    checkpoint = opened(path)
    return [*checkpoint.findings, *against_llama.findings(checkpoint), *returned(check_metadata(checkpoint))]


def errors_in_header(path):
    return [(each.code, each.message) for each in findings_in_header(path) if each.severity == "error"]
