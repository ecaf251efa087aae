import shutil

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from support.jobs import check, command_json, faults, listed, result_of
from weighbridge.engine.adapters.formats.summary import adapted_layers_and_modules
from weighbridge.engine.api.requests import Inspect

DAMAGED = "base_model.model.model.layers.3.mlp.up_proj.lora_B.weight"
FILES = ["adapter_model.safetensors", "adapter_model.bin"]


@pytest.fixture(scope="module")
def trained(sample, tmp_path_factory):
    """Train one adapter with PEFT, and save it as safetensors and as a pickle."""
    base = AutoModelForCausalLM.from_pretrained(sample / "model", dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(r=4, lora_alpha=8, target_modules="all-linear"))
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    tokens = torch.randint(2048, (2, 16))
    for _ in range(3):
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    folder = tmp_path_factory.mktemp("trained")
    for file in FILES:
        model.save_pretrained(folder / file, safe_serialization=file.endswith("safetensors"))
    return folder


@pytest.mark.parametrize("file", FILES)
def test_an_adapter_trained_with_peft_passes(file, trained):
    status, report = command_json("check", trained / file)
    assert (status, report["kind"], report["tensor_count"], report["findings"]) == (0, "adapter", 112, [])
    settings = result_of(Inspect(str(trained / file))).adapter
    assert (settings.method, settings.rank, settings.alpha) == ("LORA", 4, 8)


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize(("value", "code"), [("nan", "nan-values"), ("-inf", "inf-values")])
def test_one_bad_value_fails_the_check_and_is_named(file, value, code, trained, tmp_path):
    path = shutil.copytree(trained / file, tmp_path / "adapter") / file
    load, save = (load_file, save_file) if file.endswith("safetensors") else (torch.load, torch.save)
    tensors = {name: tensor.clone() for name, tensor in load(path).items()}
    tensors[DAMAGED][17, 2] = float(value)
    save(tensors, path)

    status, report = command_json("check", path.parent)
    (finding,) = report["findings"]
    assert (status, finding["severity"], finding["code"]) == (1, "error", code)
    assert (finding["file"], finding["tensor"]) == (file, DAMAGED)
    assert "first at [17, 2]" in finding["message"]
    assert "fault is in the trained adapter" in finding["message"]
    assert "retrain" in finding["remedy"]


@pytest.mark.parametrize(("name", "is_healthy"), [("adapter-sound", True), ("adapter-broken", False)])
def test_the_sample_adapters_give_finite_logits_in_peft_exactly_if_they_pass_the_check(
    name, is_healthy, sample, recwarn
):
    base = AutoModelForCausalLM.from_pretrained(sample / "model", dtype=torch.float32)
    logits = PeftModel.from_pretrained(base, sample / name)(torch.arange(8)[None]).logits
    assert not [warning for warning in recwarn if "adapter keys" in str(warning.message)]
    assert bool(logits.isfinite().all()) == is_healthy == (not check(sample / name).findings)


def test_weights_without_their_config_cannot_load(sample, tmp_path):
    shutil.copy(sample / "adapter-sound" / FILES[0], tmp_path / "renamed.safetensors")
    assert faults(tmp_path) == [("config-missing", "adapter_config.json")]
    assert listed(tmp_path)[DAMAGED].layer == 3


def test_weights_under_another_name_are_not_found_by_peft(sample, tmp_path):
    shutil.copy(sample / "adapter-sound" / "adapter_config.json", tmp_path)
    shutil.copy(sample / "adapter-sound" / FILES[0], tmp_path / "adapter.safetensors")
    assert faults(tmp_path) == [("wrong-file-name", "adapter.safetensors")]


def test_an_empty_adapter_is_an_error(sample, tmp_path):
    shutil.copy(sample / "adapter-sound" / "adapter_config.json", tmp_path)
    torch.save({}, tmp_path / "adapter_model.bin")
    assert faults(tmp_path) == [("no-tensors", "adapter_model.bin")]


@pytest.mark.parametrize(
    "expected",
    [
        {
            "transformer.h.11.attn.c_attn.lora_A.weight": (11, "attn.c_attn"),
            "transformer.h.2.mlp.experts.7.w1.lora_magnitude_vector": (2, "mlp.experts.*.w1"),
            "transformer.wte.lora_embedding_A": (None, "transformer.wte"),
            "lm_head.base_layer.weight": (None, "lm_head"),
        },
        {
            "encoder.block.0.layer.0.SelfAttention.q.lora_B.weight": (0, "encoder.block: layer.0.SelfAttention.q"),
            "decoder.block.0.layer.0.SelfAttention.q.lora_B.weight": (0, "decoder.block: layer.0.SelfAttention.q"),
        },
    ],
)
def test_each_tensor_name_is_mapped_to_its_layer_and_module(expected):
    assert list(adapted_layers_and_modules(f"base_model.model.{name}" for name in expected).values()) == list(
        expected.values()
    )
