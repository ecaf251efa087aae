import pytest
import torch

from support.models import tiny_lm
from support.quantised import DOWN, Saved, awq, bnb4, bnb8, compressed, fp8, gptq, nvfp4, scheme

ERROR, WARNING = [("error", "skip-list-mismatch")], [("warning", "skip-list-mismatch")]
ALL_BUT_DOWN = [["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "o_proj"], ["gate_proj", "up_proj"]]
SKIPPING_DOWN = [
    (bnb4, {"llm_int8_skip_modules": ["lm_head", "down_proj"]}),
    (bnb8, {"llm_int8_skip_modules": ["lm_head", "model.layers.*.down_proj"]}),
    (awq, {"modules_to_not_convert": ["mlp.down_proj"]}),
    (fp8, {"ignored_layers": [DOWN, "model.layers.1.mlp.down_proj"]}),
    (gptq, {"dynamic": {"-:.*down_proj": {}}}),
    (gptq, {"modules_in_block_to_quantize": ALL_BUT_DOWN}),
    (compressed, {"ignore": ["lm_head", "re:.*down_proj"]}),
    (nvfp4, {"exclude_modules": ["lm_head", "model.layers.*.mlp.down*"]}),
]


@pytest.mark.parametrize(("method", "skip_list"), SKIPPING_DOWN)
def test_layers_that_are_skipped_may_be_plain(method, skip_list, llama):
    assert llama.quantise(method, but=["down_proj"], **skip_list).findings() == []


@pytest.mark.parametrize(("method", "skip_list"), SKIPPING_DOWN)
def test_a_skipped_layer_that_is_quantised_is_taken_off_the_list(method, skip_list, llama):
    assert llama.quantise(method, **skip_list).verdict() == ERROR
    assert DOWN in llama.findings()[0].message
    llama.correct()


@pytest.mark.parametrize("method", [bnb4, bnb8, awq, fp8, gptq, compressed, nvfp4])
def test_a_plain_layer_that_is_not_skipped_is_put_on_the_list(method, llama):
    assert llama.quantise(method, but=["down_proj"]).verdict() == (WARNING if method is fp8 else ERROR)
    assert llama.findings()[0].tensor == f"{DOWN}.weight"
    llama.correct()


def test_an_entry_that_is_partly_right_is_replaced_by_names(llama):
    llama.quantise(compressed, but=[DOWN], ignore=["lm_head", "re:.*down_proj"])
    assert llama.correct().read()["quantization_config"]["ignore"] == ["lm_head", DOWN]


def test_gptq_has_no_certain_way_to_skip_a_layer_of_one_block(llama):
    assert llama.quantise(gptq, but=[DOWN]).verdict() == ERROR
    assert llama.corrections() == []


def test_compressed_tensors_matches_no_suffix(llama):
    assert llama.quantise(compressed, but=["down_proj"], ignore=["lm_head", "down_proj"]).verdict() == ERROR


def test_compressed_tensors_quantises_only_its_targets(llama):
    llama.pack(compressed, only=["mlp"]).declare(compressed, ignore=[], config_groups={"mlp": scheme(["re:.*mlp"])})
    assert llama.findings() == []
    assert llama.pack(compressed, only=["q_proj"]).verdict() == ERROR


def test_an_entry_that_only_transformers_4_matches_is_a_warning(llama):
    assert llama.quantise(bnb4, but=["mlp"], llm_int8_skip_modules=["lm_head", "mlp"]).verdict() == WARNING


def test_a_routers_name_does_not_match_the_gate_projection(llama):
    assert llama.quantise(fp8, modules_to_not_convert=["model.layers.0.mlp.gate"]).findings() == []


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_bitsandbytes_list_of_its_own_must_name_the_head(is_tied, llama):
    if is_tied:
        llama.drop("lm_head").write(tie_word_embeddings=True)
    assert llama.quantise(bnb4, llm_int8_skip_modules=[]).verdict() == ERROR
    assert llama.correct().read()["quantization_config"]["llm_int8_skip_modules"] == ["lm_head"]


@pytest.fixture
def mixture(tmp_path):
    return Saved(tmp_path, tiny_lm("qwen3_moe", hidden_size=64, moe_intermediate_size=64, head_dim=16))


@pytest.mark.parametrize("method", [gptq, fp8, nvfp4, compressed])
def test_a_router_need_not_be_listed(method, mixture):
    assert mixture.quantise(method).findings() == []


@pytest.mark.parametrize(("method", "expected"), [(bnb4, []), (awq, []), (compressed, ERROR), (nvfp4, ERROR)])
def test_plain_experts_must_be_listed_only_if_the_method_quantises_fused_experts(method, expected, mixture):
    assert mixture.quantise(method, but=["experts"]).verdict() == expected
    assert mixture.corrections() == []


def _with_layer(llama, name):
    return llama.change(lambda tensors: tensors.update({f"{name}.weight": torch.ones(8, 8)}))


@pytest.mark.parametrize("name", ["mtp.layers.0.mlp.up_proj", "model.layers.2.mlp.up_proj"])
def test_a_draft_model_need_not_be_listed(name, llama):
    assert _with_layer(llama.quantise(compressed), name).findings() == []


@pytest.mark.parametrize(
    ("method", "skip_list", "expected"),
    [
        (gptq, {}, []),
        (nvfp4, {}, []),
        (awq, {}, WARNING),
        (bnb4, {}, ERROR),
        (compressed, {}, ERROR),
        (compressed, {"ignore": ["lm_head", "re:vision_tower.*"]}, WARNING),
        (compressed, {"ignore": ["lm_head", "model.vision_tower.encoder.layers.0.mlp.fc1"]}, []),
        (bnb4, {"llm_int8_skip_modules": ["lm_head", "model.vision_tower"]}, []),
        (bnb4, {"llm_int8_skip_modules": ["lm_head", "vision_tower"]}, WARNING),
    ],
)
def test_a_plain_vision_tower_must_be_listed_where_the_method_would_convert_it(method, skip_list, expected, llama):
    llama.quantise(method, **skip_list).write(vision_config={})
    assert _with_layer(llama, "vision_tower.vision_model.encoder.layers.0.mlp.fc1").verdict() == expected
    assert llama.corrections() == []


@pytest.mark.parametrize("entries", ["lm_head", [3], ["re:("], ["re:x{99999999}"], ["re:(.|.|.)*\\d{9}"]])
def test_a_list_that_a_loader_cannot_use_is_a_bad_config(entries, llama, monkeypatch):
    monkeypatch.setattr("weighbridge.engine.checkpoints.quantisation.patterns._TIMEOUT_SECONDS", 0.01)
    assert llama.quantise(compressed, ignore=entries).verdict() == [("error", "bad-config")]
