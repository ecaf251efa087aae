import json

import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM

from support.model_folders import compared, config_findings, edit, loaded_logits, rename
from support.models import tiny_lm

OWN_CODE = {"AutoModelForCausalLM": "modeling_mine.MyModel"}


@pytest.fixture
def llama(tmp_path):
    tiny_lm().save_pretrained(tmp_path)
    return tmp_path


def test_absent_code_is_an_error_if_no_other_class_loads_the_model(llama):
    edit(llama, model_type="mine", architectures=["MyModel"], auto_map=OWN_CODE | {"AutoConfig": "settings.MyConfig"})
    with pytest.raises(OSError, match=r"settings\.py"):
        AutoModelForCausalLM.from_pretrained(llama, trust_remote_code=True)
    (finding,) = config_findings(llama)
    assert (finding.severity, finding.code) == ("error", "custom-code-missing")
    assert "modeling_mine.py, settings.py" in finding.message


def test_absent_code_is_a_warning_if_transformers_own_class_loads_the_model(llama):
    loaded_logits(edit(llama, auto_map=OWN_CODE))
    assert compared(llama) == [("warning", "custom-code-missing", None)]


def test_the_files_that_custom_code_imports_are_needed_too_and_none_is_run(llama):
    edit(llama, auto_map=OWN_CODE | {"AutoConfig": "someone/repo--elsewhere.Config"})
    (llama / "modeling_mine.py").write_text("from .layers import Block\nopen(__file__ + '.ran', 'w')\n")
    (llama / "layers.py").write_text("from .modeling_mine import MyModel\nfrom .rotary import apply\n")
    assert "needs rotary.py, which" in config_findings(llama)[0].message
    (llama / "rotary.py").touch()
    assert compared(llama) == []
    assert not list(llama.glob("*.ran"))


def test_a_tokenizers_absent_code_is_reported(llama):
    (llama / "tokenizer_config.json").write_text(json.dumps({"auto_map": {"AutoTokenizer": ["words.Slow", None]}}))
    assert [(each.code, each.file) for each in config_findings(llama)] == [
        ("custom-code-missing", "tokenizer_config.json")
    ]


def test_a_model_with_its_own_code_may_name_its_tensors_otherwise_but_not_lose_them(llama):
    (edit(llama, auto_map=OWN_CODE) / "modeling_mine.py").touch()
    edit(llama, lambda tensors: tensors.pop("model.norm.weight"))
    assert compared(llama) == [("error", "tensors-missing", "model.norm.weight")]
    rename(llama, lambda name: name.replace("up_proj", "w3"))
    assert compared(llama) == [("warning", "config-unchecked", None)]


@pytest.mark.parametrize(
    ("fields", "severity", "fix"),
    [
        ({"architectures": ["FSDPLlamaForCausalLM"]}, "warning", "sets architectures to LlamaForCausalLM"),
        ({"architectures": ["Qwen2ForCausalLM"]}, "warning", "sets architectures to LlamaForCausalLM"),
        ({"architectures": ["MistralForCausalLM"]}, "warning", "correct one of the two"),
        ({"model_type": "phi3"}, "error", "sets model_type to llama"),
        ({"model_type": ...}, "error", "sets model_type to llama"),
    ],
)
def test_an_architecture_of_another_model_type_is_an_error_only_where_loading_goes_wrong(fields, severity, fix, llama):
    (finding,) = config_findings(edit(llama, **fields))
    assert (finding.severity, finding.code) == (severity, "architecture-mismatch")
    assert fix in finding.remedy
    if severity == "error":
        with pytest.raises((AssertionError, ValueError)):
            loaded_logits(llama)
    else:
        loaded_logits(llama)


def test_a_padding_token_past_the_vocabulary_is_named_as_the_cause(llama):
    with pytest.raises(AssertionError):
        AutoModelForCausalLM.from_pretrained(edit(llama, pad_token_id=97))
    (finding,) = config_findings(llama)
    assert (finding.severity, finding.code) == ("error", "bad-config")
    assert "pad_token_id is 97" in finding.message


def test_promised_layers_that_are_absent_are_counted(llama):
    assert "promises 4 layers, but the files hold 2" in config_findings(edit(llama, num_hidden_layers=4))[0].message


@pytest.mark.parametrize("stored", ["mtp.layers.0.norm.weight", "model.layers.2.eh_proj.weight"])
def test_a_promised_mtp_layer_must_be_stored(stored, llama):
    assert compared(edit(llama, num_nextn_predict_layers=1)) == [("warning", "layers-promised", None)]
    edit(llama, lambda tensors: tensors.update({stored: torch.ones(32)}))
    assert {severity for severity, _, _ in compared(llama)} <= {"note"}


@pytest.mark.parametrize(("family", "embedding"), [("llama", "model.embed_tokens"), ("gpt2", "transformer.wte")])
def test_a_tied_config_may_store_a_copy_of_the_embedding_but_no_other_head(family, embedding, tmp_path):
    def store_head(change):
        return lambda tensors: tensors.update({"lm_head.weight": change(tensors[f"{embedding}.weight"].clone())})

    tiny_lm(family).save_pretrained(tmp_path)
    fields = {"tie_word_embeddings": ...} if family == "gpt2" else {}  # GPT-2 is tied by default.
    assert compared(edit(tmp_path, store_head(torch.Tensor.bfloat16), **fields)) == []
    edit(tmp_path, store_head(lambda rows: rows.index_fill(0, torch.tensor([96]), 0.5)))
    assert compared(tmp_path) == [("warning", "tying-mismatch", "lm_head.weight")]
    assert compared(edit(tmp_path, tie_word_embeddings=False)) == []


def test_a_tensor_that_only_training_reads_may_be_absent(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.HubertConfig(conv_dim=[4] * 7, num_conv_pos_embedding_groups=2, **sizes)
    model, audio = transformers.HubertModel(config).eval(), torch.randn(1, 800)
    model.save_pretrained(tmp_path)
    edit(tmp_path, lambda tensors: tensors.pop("masked_spec_embed"))
    assert torch.equal(transformers.AutoModel.from_pretrained(tmp_path)(audio)[0], model(audio)[0])
    assert compared(tmp_path) == [("note", "tensors-missing", "masked_spec_embed")]


def test_infinity_as_transformers_writes_it_is_read(tmp_path):
    sizes = {"hidden_size": 16, "num_heads": 4, "head_dim": 8, "n_groups": 1, "state_size": 4, "num_hidden_layers": 1}
    transformers.Mamba2ForCausalLM(transformers.Mamba2Config(vocab_size=32, **sizes)).save_pretrained(tmp_path)
    assert "Infinity" in (tmp_path / "config.json").read_text()
    assert compared(tmp_path) == []


def test_the_class_name_that_fsdp_saves_does_not_hide_a_missing_tensor(llama):
    edit(llama, lambda tensors: tensors.pop("model.norm.weight"), architectures=["FSDPLlamaForCausalLM"])
    assert ("error", "tensors-missing", "model.norm.weight") in compared(llama)


def test_a_subclass_with_tensors_of_its_own_keeps_its_name(llama):
    extra = {"model.mm_projector.weight": torch.ones(32, 8)}
    edit(llama, lambda tensors: tensors.update(extra), architectures=["LlavaLlamaForCausalLM"])
    assert compared(llama) == [("note", "config-unchecked", None)]


def test_an_activation_that_transformers_lacks_is_named(llama):
    assert "does not know 'wiggle'" in config_findings(edit(llama, hidden_act="wiggle"))[0].message


@pytest.mark.parametrize(
    ("family", "named", "alone"), [("bert", "BertForMaskedLM", "warning"), ("qwen2", "Qwen2ForCausalLM", "error")]
)
def test_an_embedding_model_may_lack_the_head_of_the_class_that_it_was_pretrained_as(family, named, alone, tmp_path):
    transformers.AutoModel.from_config(tiny_lm(family).config).save_pretrained(tmp_path)
    edit(tmp_path, architectures=[named])
    assert not transformers.AutoModel.from_pretrained(tmp_path, output_loading_info=True)[1]["missing_keys"]
    assert [each.severity for each in config_findings(tmp_path)] == [alone]
    (tmp_path / "modules.json").write_text("[]")
    assert [each.severity for each in config_findings(tmp_path)] == ["note"]
