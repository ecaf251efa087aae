import shutil

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.utils import prune

from support.jobs import opened, returned
from support.models import as_peft, tiny_lm
from support.real import SMOLLM2
from weighbridge.engine.checkpoints.checks.scan import scan

WEIGHTS = "model.safetensors"
SIZES = {"hidden_size": 64, "intermediate_size": 160, "vocab_size": 200, "tie_word_embeddings": False}


def zero_findings(path):
    return returned(scan(opened(path))).zero_findings


def severities(path):
    return [finding.severity for finding in zero_findings(path)]


def erase(path, start, size_bytes):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(size_bytes))


def offset_of(path, name):
    return opened(path).by_name[name].pieces[0].stored.offset_bytes


@pytest.fixture(scope="module")
def healthy():
    return tiny_lm(**SIZES).state_dict()


@pytest.fixture
def weights(healthy):
    return {name: tensor.clone() for name, tensor in healthy.items()}


@pytest.fixture
def saved(tmp_path):
    def save(tensors):
        save_file(tensors, tmp_path / WEIGHTS)
        return tmp_path / WEIGHTS

    return save


@pytest.mark.parametrize("lost_bytes", [256, 3000, 50_000, 300_001])
def test_a_zeroed_tail_loads_in_silence_and_is_an_error(lost_bytes, weights, saved):
    path = saved(weights)
    erase(path, path.stat().st_size - lost_bytes, lost_bytes)
    assert not load_file(path)["model.norm.weight"].any()
    (finding,) = zero_findings(path)
    assert (finding.severity, finding.code, finding.file) == ("error", "zero-values", WEIGHTS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn])
@pytest.mark.parametrize("name", ["model.embed_tokens.weight", "model.layers.1.mlp.down_proj.weight"])
def test_a_hole_of_one_disk_block_is_found_to_the_byte(name, dtype, weights, saved):
    path = saved({name: (tensor + 1).to(dtype) for name, tensor in weights.items()})
    start = offset_of(path, name) + 1320
    erase(path, start, 4096)
    (finding,) = zero_findings(path)
    assert (finding.severity, finding.tensor) == ("error", name)
    assert f"4.00 KiB of zeros in 1 tensor, starting at byte {start:,}" in finding.message


@pytest.mark.parametrize("file", [WEIGHTS, "pytorch_model.bin"])
def test_a_hole_is_followed_across_the_blocks_of_the_scan(file, tmp_path):
    (save_file if file == WEIGHTS else torch.save)({"w": torch.rand(2500, 1000) + 1}, path := tmp_path / file)
    erase(path, 1 << 20, 8 << 20)
    assert "8.00 MiB of zeros" in zero_findings(path)[0].message


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "F16"])
def test_a_hole_in_a_gguf_file_is_found_but_padded_rows_are_not(kind, tmp_path):
    values, kind = np.random.default_rng(0).normal(size=(400, 256)).astype(np.float32), gguf.GGMLQuantizationType[kind]
    values[330:] = 0
    writer = gguf.GGUFWriter(path := tmp_path / "x.gguf", "llama")
    writer.add_tensor("token_embd.weight", gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert severities(path) == []
    erase(path, 8192, 8192)
    assert severities(path) == ["error"]


def test_packed_integers_are_probed_and_their_zero_points_may_be_zero(saved):
    packed = {
        "qweight": torch.randint(-(2**31), 2**31, (128, 300), dtype=torch.int32),
        "qzeros": torch.zeros(32, 64, dtype=torch.int32),
        "g_idx": torch.zeros(1024, dtype=torch.int32),
        "scales": torch.ones(32, 300),
    }
    path = saved({f"layers.0.mlp.up_proj.{leaf}": tensor for leaf, tensor in packed.items()})
    assert severities(path) == []
    erase(path, offset_of(path, "layers.0.mlp.up_proj.qweight") + 20_000, 4096)
    assert severities(path) == ["error"]


@pytest.mark.slow
def test_a_hole_in_flat_nf4_codes_is_found_but_rows_of_zeros_are_not(saved):
    functional = pytest.importorskip("bitsandbytes.functional")
    codes, state = functional.quantize_4bit(torch.cat([torch.randn(200, 256), torch.zeros(56, 256)]), quant_type="nf4")
    parts = {f"up.weight.{name}": tensor for name, tensor in state.as_dict(packed=True).items()}
    path = saved({"up.weight": codes, **parts})
    assert severities(path) == []
    erase(path, offset_of(path, "up.weight") + 4096, 4096)
    assert severities(path) == ["error"]


@pytest.mark.parametrize(
    "module", ["lm_head", "model.layers.0.self_attn.k_proj", "model.layers.1.mlp.down_proj", "model.norm"]
)
def test_a_whole_weight_of_zeros_is_an_error(module, weights, saved):
    weights[f"{module}.weight"].zero_()
    (finding,) = zero_findings(saved(weights))
    assert (finding.severity, finding.tensor) == ("error", f"{module}.weight")


def test_only_the_shard_that_was_never_filled_is_named(tmp_path):
    for number, fill in ((1, torch.randn), (2, torch.zeros)):
        save_file({f"part{number}.kernel": fill(64, 64)}, tmp_path / f"model-0000{number}-of-00002.safetensors")
    assert [(each.severity, each.file) for each in zero_findings(tmp_path)] == [
        ("error", "model-00002-of-00002.safetensors")
    ]


@pytest.mark.parametrize("name", ["blocks.{}.mixer.weight", "layers.0.mlp.experts.{}.up_proj.weight"])
def test_a_zero_matrix_that_could_have_been_pruned_is_a_warning(name, saved):
    assert severities(saved({name.format(0): torch.zeros(32, 32), name.format(1): torch.randn(32, 32)})) == ["warning"]


def test_a_projection_that_has_lost_most_of_its_rows_is_a_warning(weights, saved):
    weights["model.layers.0.mlp.up_proj.weight"][30:] = 0
    assert severities(saved(weights)) == ["warning"]


def test_an_untrained_adapter_passes_and_its_zeroed_tail_does_not(tmp_path):
    as_peft(tiny_lm(**SIZES), init_lora_weights=True, r=16).save_pretrained(tmp_path / "new")
    assert severities(tmp_path / "new") == []
    as_peft(tiny_lm(**SIZES)).save_pretrained(tmp_path)
    path = tmp_path / "adapter_model.safetensors"
    erase(path, path.stat().st_size - 10_000, 10_000)
    assert severities(path) == ["error"]


def test_padded_and_reserved_rows_pass(weights, saved):
    for name in ("lm_head.weight", "model.embed_tokens.weight"):
        weights[name][:12], weights[name][60:] = 0, 0
    weights["model.layers.0.mlp.up_proj.weight"][128:] = 0
    weights["model.layers.0.mlp.down_proj.weight"][:, 128:] = 0
    assert severities(saved(weights)) == []


@pytest.mark.parametrize("amount", [0.1, 0.5, 0.9, 0.999])
@pytest.mark.parametrize("dimensions", [(), (0,), (1,), (0, 1)])
def test_pruned_weights_pass(amount, dimensions, saved):
    torch.manual_seed(0)
    layer = torch.nn.Linear(1024, 96)
    for dimension in dimensions:
        prune.random_structured(layer, "weight", 0.4, dimension)
    prune.random_unstructured(layer, "weight", amount)
    assert severities(saved({"layers.0.mixer.weight": layer.weight.detach()})) == []


def test_pruned_heads_and_dead_filters_pass(saved):
    output, filters = torch.randn(16, 4096), torch.randn(64, 64, 3, 3)
    output[:, 1024:2048], output[5], filters[7:19] = 0, 0, 0
    assert severities(saved({"layers.0.attn.o_proj.weight": output, "conv.weight": filters})) == []


@pytest.mark.parametrize("modules", [("1.self_attn.o_proj", "1.mlp.down_proj"), ("0.mlp.down_proj", "1.mlp.down_proj")])
def test_output_projections_that_start_at_zero_pass(modules, weights, saved):
    for module in modules:
        weights[f"model.layers.{module}.weight"].zero_()
    assert severities(saved(weights)) == []


@pytest.mark.parametrize("family", ["gemma2", "gpt2"])
def test_new_models_with_zero_norms_and_biases_pass(family, tmp_path):
    tiny_lm(family, **SIZES).save_pretrained(tmp_path)
    assert any(not tensor.any() for tensor in load_file(tmp_path / WEIGHTS).values())
    assert severities(tmp_path) == []


def test_masks_tables_and_optimizer_state_pass(tmp_path):
    angles = torch.arange(8.0)[:, None] * torch.rand(1024)
    state = torch.randn(8, 2048)
    state[3, 100:1500] = 0
    tensors = {
        "causal": torch.ones(1500, 1500).tril(),
        "identity": torch.eye(1100),
        "embed_positions.weight": torch.cat([angles.sin(), angles.cos()], 1),
        "state": {0: {"exp_avg": state}},
    }
    torch.save(tensors, tmp_path / "x.pt")
    assert severities(tmp_path / "x.pt") == []


@pytest.mark.slow
@pytest.mark.parametrize("name", [SMOLLM2, "distilbert/distilgpt2", "openai/whisper-tiny", "timm/resnet18.a1_in1k"])
def test_a_published_model_passes_until_a_piece_of_its_download_is_lost(name, tmp_path):
    from huggingface_hub import hf_hub_download

    path = shutil.copyfile(hf_hub_download(name, WEIGHTS), tmp_path / WEIGHTS)
    assert severities(path) == []
    erase(path, path.stat().st_size // 2 >> 20 << 20, 1 << 20)
    assert severities(path) == ["error"]
