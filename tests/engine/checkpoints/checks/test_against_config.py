import pytest
import torch
from transformers import AutoModelForCausalLM

from support.files import cut, shard
from support.jobs import check
from support.model_folders import compared, edit
from support.models import tiny_lm


@pytest.fixture
def llama(tmp_path):
    tiny_lm().save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt2", "phi3", "mixtral", "qwen3_moe"])
def test_what_transformers_saved_is_healthy(family, tmp_path):
    tiny_lm(family).save_pretrained(tmp_path)
    assert compared(tmp_path) == []


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"tie_word_embeddings": False}, ("error", "output-layer-missing", "lm_head.weight")),
        ({"vocab_size": 100}, ("error", "shape-mismatch", "model.embed_tokens.weight")),
        ({"num_hidden_layers": 3}, ("error", "tensors-missing", "model.layers.2.input_layernorm.weight")),
        ({"num_hidden_layers": 1}, ("error", "tensors-unused", "model.layers.1.input_layernorm.weight")),
        ({"model_type": "new"}, ("note", "config-unchecked", None)),
    ],
)
def test_a_config_that_does_not_match_the_tensors_is_reported(config, expected, llama):
    assert compared(edit(llama, **config)) == [expected]


@pytest.mark.parametrize("field", [{"hidden_size": "32"}, {"hidden_act": "sillu"}, {"num_attention_heads": 0}])
def test_a_config_that_transformers_cannot_build_is_an_error(field, llama):
    with pytest.raises(Exception):  # noqa: B017, PT011 - Its type depends on the version.
        AutoModelForCausalLM.from_pretrained(edit(llama, **field))
    assert compared(llama) == [("error", "bad-config", None)]


def test_old_rotary_buffers_and_either_name_of_a_tied_pair_are_healthy(llama):
    def change(tensors):
        tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(4)
        tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")

    assert compared(edit(llama, change)) == []


def test_a_missing_expert_is_a_shape_mismatch(tmp_path):
    tiny_lm("mixtral").save_pretrained(tmp_path)
    edit(tmp_path, lambda tensors: tensors.pop("model.layers.1.block_sparse_moe.experts.3.w1.weight"))
    assert compared(tmp_path) == [("error", "shape-mismatch", None)]


@pytest.mark.parametrize(
    "stored",
    [
        {"qweight": torch.ones(4, 48).int(), "qzeros": torch.ones(1, 6).int(), "scales": torch.ones(1, 48)},
        {"weight": torch.ones(48, 32).to(torch.float8_e4m3fn), "weight_scale_inv": torch.ones(1, 1)},
        {
            "weight": torch.ones(384, 1).half(),
            "weight.absmax": torch.ones(24),
            "weight.quant_state.bitsandbytes__nf4": torch.ones(9).byte(),
        },
    ],
    ids=["gptq", "fp8", "nf4"],
)
def test_only_the_shapes_of_packed_tensors_are_left_uncompared(stored, llama):
    def pack(tensors):
        del tensors["model.layers.0.mlp.up_proj.weight"]
        tensors |= {f"model.layers.0.mlp.up_proj.{leaf}": tensor for leaf, tensor in stored.items()}

    assert compared(edit(llama, pack, quantization_config={"quant_method": "any"})) == []
    assert compared(edit(llama, vocab_size=100)) == [("error", "shape-mismatch", "model.embed_tokens.weight")]


@pytest.mark.helper_processes
def test_a_truncated_shard_and_a_wrong_config_are_reported_without_listing_missing_tensors(model):
    cut(model / shard(2), 1)
    (model / "config.json").write_text((model / "config.json").read_text().replace("2048", "2050"))
    assert [finding.code for finding in check(model, against_config=True).findings] == [
        "file-truncated",
        "shape-mismatch",
    ]
