"""Each command that writes a model checks it before it is moved into place."""

import json

import pytest
import torch
from safetensors.torch import save

from support.jobs import failure_of, result_of
from support.model_folders import edit, rename, store
from support.models import as_peft, tiny_lm
from weighbridge.engine.api.requests import Consolidate, Merge, Repair


@pytest.fixture
def base(tmp_path):
    tiny_lm().save_pretrained(tmp_path / "base")
    as_peft(tiny_lm(), target_modules=["q_proj"]).save_pretrained(tmp_path / "adapter")
    return tmp_path / "base"


def merge_into(base, **options):
    return Merge(str(base.with_name("adapter")), str(base.with_name("out")), str(base), **options)


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda tensors: tensors.pop("model.layers.1.mlp.up_proj.weight"), "tensors-missing"),
        (lambda tensors: tensors["model.norm.weight"].fill_(torch.inf), "inf-values"),
    ],
)
def test_a_merge_that_would_be_broken_leaves_the_earlier_output_as_it_was(damage, code, base):
    result_of(merge_into(base))
    earlier = (base.with_name("out") / "model.safetensors").read_bytes()
    finding = failure_of(merge_into(edit(base, damage), force=True))
    assert finding.code == code
    assert finding.message.startswith("Nothing was written")
    assert (base.with_name("out") / "model.safetensors").read_bytes() == earlier


def test_a_merge_reports_the_warnings_of_its_output(base):
    assert "layers-promised" in [each.code for each in result_of(merge_into(edit(base, num_mtp_layers=1))).findings]


def test_consolidating_refuses_to_copy_a_tokenizer_that_is_cut_short(base):
    (base / "tokenizer.json").write_text('{"version": "1.0", "added_tok')
    finding = failure_of(Consolidate(str(base), str(base.with_name("out")), against_config=False))
    assert (finding.file, base.with_name("out").exists()) == ("tokenizer.json", False)


def test_the_python_files_of_a_model_are_copied_whatever_their_names(base):
    edit(base, auto_map={"AutoModelForCausalLM": "net.Model"})
    (base / "net.py").write_text("from .rotary import apply\n")
    (base / "rotary.py").touch()
    result_of(Consolidate(str(base), str(base.with_name("out"))))
    assert {path.name for path in base.with_name("out").glob("*.py")} == {"net.py", "rotary.py"}


def test_consolidating_refuses_an_unmerged_adapter_even_without_the_comparison_with_the_config(base):
    store(base, as_peft(tiny_lm()).state_dict())
    assert failure_of(Consolidate(str(base), str(base.with_name("out")), against_config=False)).code == "lora-unmerged"


@pytest.mark.parametrize("command", ["consolidate", "repair", "merge"])
def test_the_modules_of_a_sentence_transformers_model_are_copied(command, base):
    files = {
        "modules.json": json.dumps([{"path": path} for path in ("", "1_Pooling", "2_Dense", "../adapter")]).encode(),
        "sentence_bert_config.json": b'{"max_seq_length": 64}',
        "1_Pooling/config.json": b'{"pooling_mode_lasttoken": true}',
        "2_Dense/model.safetensors": save({"linear.weight": torch.ones(8, 32)}),
    }
    for name, contents in files.items():
        (base / name).parent.mkdir(exist_ok=True)
        (base / name).write_bytes(contents)
    out = base.with_name("out")
    for force in (False, True):
        copy = {"consolidate": Consolidate, "repair": Repair}.get(command)
        result_of(copy(str(base), str(out), force=force) if copy else merge_into(base, force=force))
    assert {name: (out / name).read_bytes() for name in files} == files
    assert not (out / "adapter").exists()


def test_merging_names_a_wrappers_prefix_on_the_base_as_the_cause(base):
    assert failure_of(merge_into(rename(base, lambda name: f"_orig_mod.{name}"))).code == "names-mismatch"


def test_consolidating_refuses_to_leave_custom_code_behind(base):
    edit(base, model_type="mine", auto_map={"AutoModelForCausalLM": "code/net.Model"})
    (base / "code").mkdir()
    (base / "code/net.py").touch()
    assert failure_of(Consolidate(str(base), str(base.with_name("out")))).code == "custom-code-missing"
