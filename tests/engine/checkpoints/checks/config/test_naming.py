import pytest
import torch
from transformers import AutoModelForCausalLM

from support.jobs import check, opened, returned
from support.model_folders import compared, config_findings, edit, rename, store, tiny_llava
from support.models import as_peft, tiny_lm
from weighbridge.engine.checkpoints.checks import against_config
from weighbridge.engine.checkpoints.corrections import Renaming


def renames_for(folder):
    with against_config.comparing(opened(folder)) as comparison:
        return next(each.renames for each in returned(comparison()) if isinstance(each, Renaming))


@pytest.fixture
def mistral(tmp_path):
    tiny_lm("mistral").save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "spoil",
    [
        lambda name: f"_orig_mod.{name}",
        lambda name: f"module._orig_mod.{name}",
        lambda name: name.replace(".self_attn", "._checkpoint_wrapped_module.self_attn"),
        lambda name: name.replace(".mlp", "._fsdp_wrapped_module._fpw_module.mlp"),
        lambda name: f"base_model.model.{name}",
        lambda name: f"policy.net.{name}",
        lambda name: name.replace("model.", "model.model.model."),
        lambda name: name.replace("model.", "transformer."),
    ],
    ids=["compile", "ddp", "checkpointing", "fsdp", "peft", "attribute", "nested", "other root"],
)
def test_wrong_names_are_one_finding_whose_fix_gives_the_saved_names(spoil, mistral):
    saved = set(opened(mistral).by_name)
    rename(mistral, spoil)
    assert AutoModelForCausalLM.from_pretrained(mistral, output_loading_info=True)[1]["missing_keys"]
    assert [each.code for each in config_findings(mistral)] == ["names-mismatch"]
    assert renames_for(mistral) == {spoil(name): name for name in saved if spoil(name) != name}


@pytest.mark.parametrize("build", [tiny_llava, lambda: tiny_lm("mixtral")], ids=["llava", "experts"])
def test_a_prefix_is_found_on_names_that_transformers_converts(build, tmp_path):
    build().save_pretrained(tmp_path)
    saved = set(opened(tmp_path).by_name)
    rename(tmp_path, lambda name: f"student.{name}")
    assert [each.code for each in config_findings(tmp_path)] == ["names-mismatch"]
    assert set(renames_for(tmp_path).values()) == saved


def test_scales_are_renamed_with_their_quantised_weight(mistral):
    def pack(tensors):
        tensors["model.layers.0.mlp.up_proj.qweight"] = torch.ones(4, 48).int()
        tensors["model.layers.0.mlp.up_proj.scales"] = tensors.pop("model.layers.0.mlp.up_proj.weight")[:, :1].T

    edit(mistral, pack, quantization_config={"quant_method": "gptq", "bits": 4})
    rename(mistral, lambda name: name.replace("model.", "llm.backbone."))
    assert renames_for(mistral)["llm.backbone.layers.0.mlp.up_proj.scales"] == "model.layers.0.mlp.up_proj.scales"


def test_a_tensor_that_is_really_missing_is_reported_beside_the_prefix(mistral):
    rename(edit(mistral, lambda tensors: tensors.pop("model.norm.weight")), lambda name: f"net.{name}")
    assert [each[1:] for each in compared(mistral)] == [
        ("names-mismatch", "net.lm_head.weight"),
        ("tensors-missing", "model.norm.weight"),
    ]


def test_a_missing_layer_is_not_filled_from_another_stack(mistral):
    rename(mistral, lambda name: name.replace("model.layers.1.", "teacher.layers.1."))
    assert "names-mismatch" not in [each.code for each in config_findings(mistral)]


def test_a_saved_peft_model_is_one_finding_about_its_unmerged_adapter(mistral):
    store(mistral, as_peft(tiny_lm("mistral"), modules_to_save=["lm_head"]).state_dict())
    assert [each.code for each in config_findings(mistral)] == ["lora-unmerged"]


def test_a_compile_prefix_is_found_on_an_architecture_that_transformers_lacks(mistral):
    rename(edit(mistral, model_type="novel", architectures=["NovelLM"]), lambda name: f"_orig_mod.{name}")
    assert [each.code for each in config_findings(mistral)] == ["names-mismatch", "config-unchecked"]


def test_the_names_that_mlx_gives_are_no_error(tmp_path):
    tiny_llava().save_pretrained(tmp_path)
    rename(tmp_path, lambda name: name.replace("vision_tower.", "vision_tower.vision_encoder."), format="mlx")
    assert compared(tmp_path) == [("note", "config-unchecked", None)]


def test_the_config_of_an_adapter_inside_the_model_is_no_second_finding(mistral):
    wrapped = as_peft(tiny_lm("mistral"))
    wrapped.peft_config["default"].save_pretrained(store(mistral, wrapped.state_dict()))
    codes = {each.code for each in check(mistral, against_config=True).findings}
    assert codes - {"tokenizer-missing"} == {"lora-unmerged"}


def test_two_copies_of_a_model_are_one_finding_that_names_their_prefixes(mistral):
    pair = torch.nn.ModuleDict({"student": tiny_lm("mistral"), "teacher": tiny_lm("mistral")})
    (finding,) = config_findings(store(mistral, pair.state_dict()))
    assert (finding.severity, finding.code) == ("error", "names-mismatch")
    assert "student" in finding.message
    assert "teacher" in finding.message


def test_a_language_model_under_a_multimodal_config_is_not_called_misnamed(tmp_path):
    (model := tiny_llava()).save_pretrained(tmp_path)
    store(tmp_path, AutoModelForCausalLM.from_config(model.config.text_config).state_dict())
    (finding,) = config_findings(tmp_path)
    assert (finding.severity, finding.code) == ("error", "architecture-mismatch")
    assert "only its language model, a LlamaForCausalLM" in finding.message
