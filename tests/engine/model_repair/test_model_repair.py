import json

import peft
import pytest
import torch
from transformers import AutoTokenizer, GenerationConfig

from support.jobs import check, failure_of, opened, result_of
from support.model_folders import compared, config_of, edit, loaded_logits, logits_of, rename, store, tiny_llava
from support.models import as_peft, tiny_lm, with_tokenizer
from weighbridge.engine.api.requests import Repair


def saved(model, tmp_path):
    model.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def repaired(folder, **options):
    """Repair into a new folder, which must then pass the check. Return it, and the codes of the changes."""
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    preview = result_of(Repair(str(folder), **options))
    result = result_of(Repair(str(folder), str(folder.with_name("out")), **options))
    assert (preview.path, preview.changes, result.kind) == (None, result.changes, "model")
    assert result.path, result.findings
    assert before == {path.name: path.read_bytes() for path in folder.iterdir()}
    assert not [each for each in check(result.path, against_config=True).findings if each.severity == "error"]
    return folder.with_name("out"), [each.code for each in result.changes]


def test_renamed_tensors_give_the_original_logits(tmp_path):
    model = tiny_lm("mixtral")
    out, changes = repaired(rename(saved(model, tmp_path), lambda name: f"module.actor.{name}"))
    assert changes == ["names-mismatch"]
    assert torch.equal(loaded_logits(out), logits_of(model))


def test_a_multimodal_model_that_is_nested_too_deep_gets_the_names_that_it_was_saved_with(tmp_path):
    folder = saved(model := tiny_llava(), tmp_path)
    names = set(opened(folder).by_name)
    out, _ = repaired(rename(folder, lambda name: name.replace("language_model.", "language_model." * 2)))
    assert set(opened(out).by_name) == names
    assert torch.equal(loaded_logits(out, "AutoModelForImageTextToText"), logits_of(model))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"use_rslora": True, "alpha_pattern": {"v_proj": 3}, "modules_to_save": ["lm_head"]}),
        ("qwen2", {"use_dora": True, "target_modules": ["q_proj", "embed_tokens"], "bias": "all"}),
        ("gpt2", {}),
    ],
)
def test_an_adapter_left_in_the_model_is_merged_as_its_config_says(family, settings, tmp_path):
    folder, wrapped = saved(tiny_lm(family), tmp_path), as_peft(tiny_lm(family), **settings)
    with torch.no_grad():
        for each in (each for each in wrapped.parameters() if each.requires_grad):
            each += 0.02 * torch.randn_like(each)
    wrapped.peft_config["default"].save_pretrained(store(folder, wrapped.state_dict()))
    out, changes = repaired(folder)
    assert "lora-unmerged" in changes
    assert not (out / "adapter_config.json").exists()
    torch.testing.assert_close(loaded_logits(out), logits_of(wrapped), rtol=1e-4, atol=1e-4)


def test_an_adapter_with_no_config_is_merged_only_with_its_alpha(tmp_path):
    wrapped = as_peft(tiny_lm("mistral"), lora_alpha=6)
    folder = store(saved(tiny_lm("mistral"), tmp_path), wrapped.state_dict())
    refused = result_of(Repair(str(folder), str(tmp_path / "out")))
    assert (refused.path, refused.findings[0].code) == (None, "lora-unmerged")
    assert "--alpha" in refused.findings[0].remedy
    torch.testing.assert_close(loaded_logits(repaired(folder, alpha=6)[0]), logits_of(wrapped), rtol=1e-4, atol=1e-4)


def test_faults_that_hide_each_other_are_all_fixed(tmp_path):
    model = tiny_lm("mistral")
    fields = {"pad_token_id": 97, "tie_word_embeddings": True, "num_nextn_predict_layers": 1}
    folder = rename(edit(saved(model, tmp_path), **fields), lambda name: f"net.{name}")
    out, changes = repaired(folder)
    assert set(changes) == {"bad-config", "layers-promised", "names-mismatch", "tying-mismatch"}
    assert [config_of(out)[key] for key in fields] == [None, False, 0]
    assert torch.equal(loaded_logits(out), logits_of(model))


@pytest.mark.parametrize(
    "fields",
    [
        {"vocab_size": 90},
        {"vocab_size": 90, "pad_token_id": 96},
        {"model_type": ...},
        {"model_type": None},
        {"model_type": "Llama"},
        {"architectures": "LlamaForCausalLM"},
        {"architectures": ["PeftModelForCausalLM"]},
        {"architectures": ["FSDPLlamaForCausalLM"], "vocab_size": 90},
        {"architectures": ["FSDPLlamaForCausalLM"]},
        {"auto_map": {"AutoModelForCausalLM": "gone.Model"}},
    ],
)
def test_a_config_is_corrected_to_the_one_that_was_saved(fields, tmp_path):
    folder = saved(tiny_lm(pad_token_id=96), tmp_path) if "pad_token_id" in fields else saved(tiny_lm(), tmp_path)
    expected = config_of(folder)
    assert config_of(repaired(edit(folder, **fields))[0]) == expected


def test_a_pickle_in_an_odd_encoding_becomes_a_plain_model(tmp_path):
    folder = saved(model := tiny_lm(), tmp_path)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    (folder / "config.json").write_text(json.dumps(config_of(folder)), encoding="utf-16")
    out, changes = repaired(folder)
    assert changes == ["pickle", "config-encoding"]
    assert torch.equal(loaded_logits(out), logits_of(model))


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda tensors: tensors.pop("model.norm.weight"), "tensors-missing"),
        (lambda tensors: tensors["model.norm.weight"].fill_(torch.nan), "nan-values"),
    ],
)
def test_nothing_is_written_while_an_error_remains(damage, code, tmp_path):
    folder = rename(edit(saved(tiny_lm(), tmp_path), damage), lambda name: f"_orig_mod.{name}")
    result = result_of(Repair(str(folder), str(tmp_path / "out")))
    assert (result.path, result.findings[0].code, result.changes[0].code) == (None, code, "names-mismatch")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model"]


@pytest.mark.parametrize("option", [{"runtime": "vllm"}, {"zero_non_finite": True}, {"alpha": 16}])
def test_an_option_for_adapters_is_refused(option, tmp_path):
    finding = failure_of(Repair(str(saved(tiny_lm(), tmp_path)), **option))
    assert finding.code == "bad-request"
    assert next(iter(option)).replace("_", "-") in finding.remedy


def test_an_adapter_beside_its_merged_model_is_left_out_so_that_it_is_applied_once(tmp_path):
    wrapped = as_peft(tiny_lm("mistral"))
    expected, folder = logits_of(wrapped), saved(wrapped, tmp_path)
    wrapped.merge_and_unload().save_pretrained(folder)
    result = result_of(Repair(str(folder / "config.json"), str(tmp_path / "out")))
    assert [(each.code, each.lossy) for each in result.changes] == [("adapter-beside-model", True)]
    torch.testing.assert_close(loaded_logits(tmp_path / "out"), expected, rtol=1e-4, atol=1e-4)


def test_a_stop_token_is_added_to_the_generation_config(tmp_path):
    folder = with_tokenizer(saved(tiny_lm(vocab_size=257, bos_token_id=None, pad_token_id=None), tmp_path))
    out, changes = repaired(folder)
    assert set(changes) == {"stop-token-mismatch"}
    stop_ids = torch.tensor(GenerationConfig.from_pretrained(out).eos_token_id)
    assert AutoTokenizer.from_pretrained(out).eos_token_id in stop_ids


def test_a_quantisation_config_that_outlived_its_weights_is_removed(tmp_path):
    folder = saved(model := tiny_lm(), tmp_path)
    out, _ = repaired(edit(folder, quantization_config={"quant_method": "bitsandbytes", "load_in_4bit": True}))
    assert torch.equal(loaded_logits(out), logits_of(model))


def with_second_adapter(model):
    wrapped = as_peft(model)
    wrapped.add_adapter("ref", peft.LoraConfig(target_modules=["q_proj"]))
    return wrapped


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: peft.get_peft_model(model, peft.IA3Config(task_type="CAUSAL_LM")),
        lambda model: peft.get_peft_model(model, peft.AdaLoraConfig(total_step=9, target_modules=["q_proj"])),
        lambda model: peft.get_peft_model(model, peft.VeraConfig(r=2, target_modules=["q_proj"])),
        lambda model: peft.get_peft_model(model, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)),
        with_second_adapter,
    ],
    ids=["ia3", "adalora", "vera", "prompt", "two adapters"],
)
def test_an_adapter_that_cannot_be_merged_is_never_just_dropped(wrap, tmp_path):
    folder = store(saved(tiny_lm("mistral"), tmp_path), wrap(tiny_lm("mistral")).state_dict())
    result = result_of(Repair(str(folder), str(tmp_path / "out"), alpha=8))
    assert (result.path, result.changes) == (None, ())
    assert [each.code for each in result.findings if each.code != "tokenizer-missing"] == ["lora-unmerged"]


def test_an_adapter_is_merged_after_pefts_names_were_taken_off_by_hand(tmp_path):
    wrapped = as_peft(tiny_lm("mistral"), lora_alpha=6)
    folder = store(saved(tiny_lm("mistral"), tmp_path), wrapped.state_dict())
    rename(folder, lambda name: name.removeprefix("base_model.model.").replace(".base_layer", ""))
    assert compared(folder)[0][:2] == ("warning", "lora-unmerged")
    torch.testing.assert_close(loaded_logits(repaired(folder, alpha=6)[0]), logits_of(wrapped), rtol=1e-4, atol=1e-4)


def test_an_adapter_around_a_model_with_its_own_code_is_merged(tmp_path):
    wrapped = as_peft(tiny_lm("phi3"), lora_alpha=6)
    folder = store(saved(tiny_lm("phi3"), tmp_path), wrapped.state_dict())
    out, _ = repaired(edit(folder, auto_map={"AutoModelForCausalLM": "someone/repo--net.Model"}), alpha=6)
    torch.testing.assert_close(loaded_logits(out), logits_of(wrapped), rtol=1e-4, atol=1e-4)


def test_the_preview_says_if_the_layers_were_wrapped_for_an_adapter_that_is_gone(tmp_path):
    tensors = {name: each for name, each in as_peft(tiny_lm()).state_dict().items() if "lora_" not in name}
    (change,) = result_of(Repair(str(store(saved(tiny_lm(), tmp_path), tensors)))).changes
    assert "No adapter tensor is stored" in change.description


@pytest.mark.parametrize("architectures", [..., ["Qwen2ForCausalLM"]])
def test_the_head_is_renamed_too_if_the_config_does_not_name_its_class(architectures, tmp_path):
    folder = edit(saved(model := tiny_lm("mistral"), tmp_path), architectures=architectures)
    assert torch.equal(loaded_logits(repaired(rename(folder, lambda name: f"net.{name}"))[0]), logits_of(model))


def test_the_copy_does_not_name_the_originals_weights_file(tmp_path):
    folder = edit(saved(model := tiny_lm(), tmp_path), transformers_weights="mine.safetensors")
    (folder / "model.safetensors").rename(folder / "mine.safetensors")
    assert torch.equal(loaded_logits(repaired(folder)[0]), logits_of(model))
