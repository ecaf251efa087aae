"""Compares our verdict on GGUF files with the real llama.cpp's, where `llama-cli` is on PATH."""

import numpy as np
import pytest

from support.gguf_cases import CASES, errors_in_header, write_case
from support.llama_cpp import LlamaCpp, find_library, write_header
from weighbridge.engine.checkpoints.checks.llama_cpp.architectures import ARCHITECTURES

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_library(), reason="llama.cpp is not installed")]

# No two sizes are equal unless they must be, so a shape that is taken from the wrong one shows.
DENSE = {
    "tokenizer.ggml.model": "none",
    "tokenizer.ggml.token_type_count": 2,
    "vocab_size": 272,
    "block_count": 4,
    "context_length": 136,
    "embedding_length": 192,
    "feed_forward_length": 224,
    "leading_dense_block_count": 4,
    "attention.head_count": 6,
    "attention.head_count_kv": 2,
    "attention.q_lora_rank": 56,
    "attention.kv_lora_rank": 40,
    "rope.dimension_sections": [4, 4, 4, 4],
    "ssm.inner_size": 384,
    "ssm.conv_kernel": 5,
    "ssm.state_size": 16,
    "ssm.time_step_rank": 12,
    "ssm.group_count": 2,
    "shortconv.l_cache": 3,
} | {f"xielu.{name}": 1.0 for name in ("alpha_n", "alpha_p", "beta", "eps")}
EXPERTS = {
    "expert_count": 5,
    "expert_used_count": 2,
    "expert_feed_forward_length": 88,
    "expert_shared_feed_forward_length": 104,
    "expert_shared_count": 3,
}
HYBRID = {"attention.head_count_kv": [2, 0, 2, 0]}
LATENT = {"attention.key_length": 48, "attention.value_length": 40, "rope.dimension_count": 8}
ABSORBED = LATENT | {"attention.key_length_mla": 72, "attention.value_length_mla": 24, "attention.head_count_kv": 1}
WIDE_HEADS = {"attention.key_length": 48, "attention.value_length": 48}
SPECIAL = {
    "modern-bert qwen cogvlm jais2 olmoe t5 t5encoder": {"attention.head_count_kv": 6},
    "jamba granitehybrid lfm2 lfm2moe plamo2": HYBRID,
    "nemotron_h nemotron_h_moe": {"attention.head_count_kv": [2, 0, 0, 0], "feed_forward_length": [0, 0, 224, 224]},
    "deci": {
        "attention.head_count": [6, 6, 0, 6],
        "attention.head_count_kv": [2, 0, 0, 3],
        "feed_forward_length": [224, 96, 0, 0],
    },
    "openelm": {"attention.head_count": [6, 8, 4, 6], "feed_forward_length": [224, 96, 128, 160]},
    "minicpm3 plm": LATENT,
    "deepseek2 mistral4 glm-dsa kimi-linear": ABSORBED,
    "llama qwen3 qwen3moe gemma2 gemma3 qwen35 glm4moe gpt-oss": WIDE_HEADS,
    "gemma4": WIDE_HEADS
    | {
        "attention.key_length_swa": 16,
        "attention.value_length_swa": 16,
        "attention.sliding_window_pattern": [True, False, True, False],
    },
    "llama4 ernie4_5-moe": {"interleave_moe_layer_step": 2},
    "nomic-bert nomic-bert-moe": {"moe_every_n_layers": 2},
    "grovemoe": {"experts_per_group": 5},
}
# Without these, the heads have the wrong size, but llama.cpp's loader does not notice that in every architecture.
NOT_COMPARED_ON_LOADING = {"attention.head_count", "attention.value_length"}
TOLERATED = {
    "glm-dsa": ".indexer.",  # Later versions of llama.cpp do without it.
    "nemotron_h": "expert_count",  # Later versions allow fewer experts in a block.
    "nemotron_h_moe": "expert_count",
    "modern-bert": ".attn_norm.",  # The first block has none, and the rules are the same for every block.
}


def is_tolerated(architecture, name):
    """Return whether we knowingly pass a fault in this key or tensor that llama.cpp b9222 refuses."""
    return architecture in TOLERATED and TOLERATED[architecture] in name


def metadata_for(architecture):
    """Yield metadata without experts and with them, as far as the architecture can have each."""
    special = next((keys for names, keys in SPECIAL.items() if architecture in names.split()), {})
    if "ffn_down_exps" not in (ARCHITECTURES[architecture].block or ""):
        yield DENSE | special
        return
    yield DENSE | EXPERTS | {"leading_dense_block_count": 0} | special
    if architecture in ("deepseek2", "glm4moe", "dots1", "lfm2moe"):
        yield DENSE | EXPERTS | {"leading_dense_block_count": 1} | special
    if architecture in ("llama", "granite", "granitehybrid", "nemotron_h", "nomic-bert"):
        yield DENSE | {key: value for key, value in special.items() if key != "moe_every_n_layers"}


def completed(architecture, shapes):
    """Add the tensors that a model cannot work without, but that llama.cpp does not ask for while it loads."""
    if architecture == "phi3":
        return shapes | {f"blk.{number}.attn_qkv.weight": (320, 192) for number in range(4)}
    if architecture.startswith(("nemotron_h", "nomic-bert")):
        return shapes
    return {name.replace("_up_", "_gate_"): shape for name, shape in shapes.items() if "ffn_up_exps" in name} | shapes


@pytest.fixture
def llama_cpp():
    process = LlamaCpp()
    yield process
    process.close()


@pytest.mark.parametrize("case", CASES)
def test_we_report_an_error_exactly_if_llama_cpp_refuses_the_file(case, llama_cpp, tmp_path):
    path = write_case(CASES[case], tmp_path)
    assert bool(errors_in_header(path)) == bool(llama_cpp.refusal(path))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_smallest_model_that_llama_cpp_loads_passes_and_damage_to_it_does_not(architecture, llama_cpp, tmp_path):
    path = tmp_path / "model.gguf"

    def verdicts(metadata, shapes):
        write_header(path, architecture, metadata, shapes)
        return errors_in_header(path), llama_cpp.refusal(path)

    for stated in metadata_for(architecture):
        metadata, shapes = llama_cpp.smallest_model(path, architecture, stated)
        shapes = completed(architecture, shapes)
        assert verdicts(metadata, shapes) == ([], None)

        changes = [{"block_count": 3}, {"block_count": 5}, {"embedding_length": 96}, {"vocab_size": 271}]
        for ours, theirs in [verdicts(metadata | change, shapes) for change in changes]:
            assert ours
            assert theirs
        for key in metadata.keys() & {"feed_forward_length", "attention.head_count_kv", "expert_count"}:
            ours, theirs = verdicts(metadata | {key: (np.array(metadata[key]) * 3).tolist()}, shapes)
            assert bool(ours) == bool(theirs) or is_tolerated(architecture, key), (key, ours, theirs)
        for key in metadata.keys() - NOT_COMPARED_ON_LOADING:
            ours, theirs = verdicts({other: value for other, value in metadata.items() if other != key}, shapes)
            assert theirs or not ours, key

        names = [name for name in shapes if "blk." not in name or "blk.0." in name or "blk.3." in name]
        unnoticed = [
            name for name in names if not verdicts(metadata, {n: s for n, s in shapes.items() if n != name})[0]
        ]
        assert [name for name in unnoticed if not is_tolerated(architecture, name)] == []
