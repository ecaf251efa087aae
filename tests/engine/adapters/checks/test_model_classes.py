"""An adapter is judged against the class of the base model that PEFT would load it on."""

import pytest
import torch
import transformers
from peft import PeftModel

from support.adapters import HEALTHY, load_model, logits_of, peft_logits
from support.every_type import small_model
from support.jobs import check, result_of
from support.models import as_peft
from support.versions import require_model_type
from weighbridge.engine.api.requests import Merge, Repair


def reported(adapter, **options):
    return [(each.severity, each.code) for each in check(adapter.path, base=str(adapter.base), **options).findings]


def assert_merges(adapter, out):
    result_of(Merge(str(adapter.path), str(out), str(adapter.base)))
    torch.testing.assert_close(logits_of(load_model(out)), adapter.logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("auto", "task"), [("Sequence", "SEQ_CLS"), ("Token", "TOKEN_CLS")])
def test_a_classifier_needs_no_entry_in_modules_to_save(auto, task, factory, tmp_path):
    auto = f"AutoModelFor{auto}Classification"
    adapter = factory.adapter(auto=auto, task_type=task, target_modules=["q_proj"])
    adapter.configure(modules_to_save=None)
    loaded = PeftModel.from_pretrained(load_model(adapter.base, auto, num_labels=3), adapter.path).eval()
    torch.testing.assert_close(logits_of(loaded), adapter.logits)
    assert reported(adapter) == []
    assert_merges(adapter, tmp_path / "out")


def test_a_head_that_the_task_has_no_place_for_gets_a_warning(factory):
    adapter = factory.adapter(**HEALTHY["classifier"])
    adapter.configure(task_type="CAUSAL_LM")
    assert reported(adapter) == [("warning", "module-not-in-base")]


def test_fan_in_fan_out_does_not_transpose_the_update_of_a_linear_layer(factory, tmp_path):
    adapter = factory.adapter(target_modules=["q_proj"])
    adapter.configure(fan_in_fan_out=True)  # PEFT warns, and ignores it.
    assert_merges(adapter, tmp_path / "out")


@pytest.fixture(scope="module", params=["CAUSAL_LM", None])
def text_adapter(request, factory):
    require_model_type("qwen3_5")
    return factory.adapter("qwen3_5", auto="AutoModelForCausalLM", task_type=request.param, target_modules=["up_proj"])


def test_an_adapter_for_the_language_model_alone_passes_and_merges_into_the_whole_model(text_adapter, tmp_path):
    assert reported(text_adapter, runtime="peft") == [("note", "nesting-mismatch")]
    assert_merges(text_adapter, tmp_path / "out")


def test_an_adapter_for_the_language_model_alone_is_renamed_for_vllm(text_adapter, tmp_path):
    assert reported(text_adapter, runtime="vllm")[0] == ("error", "runtime-ignores")
    result_of(Repair(str(text_adapter.path), str(tmp_path / "out"), str(text_adapter.base), "vllm"))
    torch.testing.assert_close(peft_logits(text_adapter.base, tmp_path / "out"), text_adapter.logits, atol=1e-5, rtol=0)


def test_a_text_class_that_cannot_load_the_multimodal_files_is_no_excuse(factory):
    adapter = factory.adapter("llava", target_modules=r".*language_model.*\.q_proj")
    adapter.rename("model.language_model.", "model.")
    adapter.configure(target_modules=["q_proj"], auto_mapping={"base_model_class": "MistralForCausalLM"})
    _, loading = transformers.MistralForCausalLM.from_pretrained(
        adapter.base, config=load_model(adapter.base).config.text_config, output_loading_info=True
    )
    assert "model.layers.0.self_attn.q_proj.weight" in loading["missing_keys"]
    assert reported(adapter) == [("error", "nesting-mismatch")]


def test_a_pooler_that_nothing_uses_may_be_absent(factory, tmp_path):
    small_model("bert").save_pretrained(base := tmp_path / "base")
    adapter = factory.adapter(base=base, target_modules=["query"], task_type="FEATURE_EXTRACTION")
    adapter.rename("bert.", "")
    assert reported(adapter) == []


@pytest.mark.parametrize("kind", ["gemma3n_text", "minimax"])
def test_layers_that_differ_by_design_are_not_taken_to_have_lost_modules(kind, tmp_path):
    as_peft(small_model(kind)).save_pretrained(tmp_path)
    assert check(tmp_path).findings == ()
