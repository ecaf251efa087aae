"""Compares the check's verdicts with what transformers does, and its corrections with what they make it do."""

import pytest
import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, LlavaConfig, LlavaForConditionalGeneration

from support.quantised import DOWN, UP, Saved, bnb4, bnb8, compressed, fp8, plain_llama, scheme
from weighbridge.engine.api.findings import has_error

pytestmark = pytest.mark.filterwarnings("ignore")

CORRECTABLE = {
    "a stale 4-bit config": (lambda m: m.declare(bnb4), lambda m: m),
    "no 4-bit config": (lambda m: m.pack(bnb4), lambda m: m.quantise(bnb4)),
    "no FP8 config": (lambda m: m.pack(fp8), lambda m: m.quantise(fp8)),
    "no config, and a plain layer": (
        lambda m: m.pack(bnb8, but=[DOWN]),
        lambda m: m.quantise(bnb8, but=[DOWN], llm_int8_skip_modules=["lm_head", DOWN]),
    ),
    "8 bits for 4": (lambda m: m.pack(bnb4).declare(bnb8), lambda m: m.quantise(bnb4)),
    "a list without the head": (lambda m: m.quantise(bnb8, llm_int8_skip_modules=[]), lambda m: m.quantise(bnb8)),
    "a list with a packed layer": (
        lambda m: m.quantise(bnb4, llm_int8_skip_modules=["lm_head", UP]),
        lambda m: m.quantise(bnb4),
    ),
}
CORRECTABLE_WITH_COMPRESSED_TENSORS = {
    "a stale config": (lambda m: m.declare(compressed), lambda m: m),
    "an ignored packed layer": (
        lambda m: m.quantise(compressed, ignore=["lm_head", UP]),
        lambda m: m.quantise(compressed),
    ),
    "a head that is not ignored": (lambda m: m.quantise(compressed, ignore=[]), lambda m: m.quantise(compressed)),
    "another group size": (
        lambda m: m.quantise(compressed, config_groups={"all": scheme(group_size=64)}),
        lambda m: m.quantise(compressed),
    ),
}


@pytest.mark.parametrize("fault", CORRECTABLE | CORRECTABLE_WITH_COMPRESSED_TENSORS)
def test_what_is_an_error_fails_in_transformers_until_it_is_corrected(fault, tmp_path):
    if fault in CORRECTABLE_WITH_COMPRESSED_TENSORS:
        pytest.importorskip("compressed_tensors")
    damage, build = (CORRECTABLE | CORRECTABLE_WITH_COMPRESSED_TENSORS)[fault]
    broken, healthy_error = damage(Saved(tmp_path / "broken")), build(Saved(tmp_path / "healthy")).logit_error()
    assert has_error(broken.findings())
    assert broken.logit_error() > healthy_error
    assert broken.correct().logit_error() == healthy_error


def test_a_stale_fp8_config_is_only_a_warning_because_transformers_loads_the_model(llama):
    assert llama.declare(fp8).logit_error() == 0
    assert not has_error(llama.findings())


@pytest.mark.parametrize(
    "settings",
    [
        {"load_in_8bit": True},
        {"load_in_4bit": True, "bnb_4bit_use_double_quant": True, "bnb_4bit_quant_storage": torch.bfloat16},
        {"load_in_4bit": True, "llm_int8_skip_modules": ["model.layers.0", "k_proj", "mlp"]},
    ],
)
def test_what_bitsandbytes_saved_is_healthy(settings, tmp_path):
    plain_llama().save_pretrained(tmp_path / "plain")
    config = BitsAndBytesConfig(**settings)
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "plain", quantization_config=config, device_map="cpu")
    assert Saved(tmp_path / "quantised", model).findings() == []


@pytest.mark.parametrize("entry", ["vision_tower", "model.vision_tower"])
def test_a_vision_tower_is_matched_by_its_loaded_name_and_not_its_stored_one(entry, tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = sizes | {"model_type": "clip_vision_model", "image_size": 8, "patch_size": 4}
    config = LlavaConfig(vision_config=vision, text_config=sizes | {"model_type": "llama", "vocab_size": 64})
    LlavaForConditionalGeneration(config).save_pretrained(tmp_path / "plain")
    settings = BitsAndBytesConfig(load_in_4bit=True, llm_int8_skip_modules=["lm_head", entry])
    model = LlavaForConditionalGeneration.from_pretrained(
        tmp_path / "plain", quantization_config=settings, device_map="cpu"
    )
    assert Saved(tmp_path / "quantised", model).findings() == []
