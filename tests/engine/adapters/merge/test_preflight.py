import pytest
import torch

from support.jobs import failure_of, result_of
from support.models import as_peft, tiny_lm
from support.quantised import UP, Saved, bnb4, bnb8, fp8, gptq, modelopt_fp8
from weighbridge.engine.api.requests import Merge


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    model = tiny_lm(hidden_size=64, intermediate_size=128, tie_word_embeddings=False)
    as_peft(model, target_modules=["q_proj", "up_proj"]).save_pretrained(folder := tmp_path_factory.mktemp("adapter"))
    return folder


def widened(weight):
    return {"weight": fp8(weight)["weight"].to(torch.bfloat16)}


BASES = {
    "declared FP8": (lambda base: base.quantise(fp8), "unsupported"),
    "undeclared FP8": (lambda base: base.pack(modelopt_fp8), "unsupported"),
    "undeclared GPTQ": (lambda base: base.pack(gptq), "unsupported"),
    "FP8 without scales": (lambda base: base.pack(fp8).drop("scale"), "unsupported"),
    "FP8 codes in bf16": (lambda base: base.pack(widened), "scales-missing"),
    "a stale config": (lambda base: base.declare(bnb4), "quantisation-mismatch"),
    "4 bits with a layer's state lost": (lambda base: base.quantise(bnb4).drop(f"{UP}.weight."), "scales-missing"),
    "4 bits with 8-bit layers": (lambda base: base.pack(bnb8, only=[UP]).quantise(bnb4, but=[UP]), "bad-scales"),
}


@pytest.mark.parametrize("name", BASES)
def test_a_base_whose_weights_are_not_what_they_seem_is_refused(name, adapter, tmp_path):
    build, code = BASES[name]
    base = build(Saved(tmp_path / "base"))
    assert failure_of(Merge(str(adapter), str(tmp_path / "out"), str(base.folder))).code == code
    assert not (tmp_path / "out").exists()


def test_a_four_bit_base_needs_no_config_to_be_dequantised(adapter, tmp_path):
    base = Saved(tmp_path / "base").pack(bnb4)
    findings = result_of(Merge(str(adapter), str(tmp_path / "out"), str(base.folder))).findings
    assert "dequantised" in [finding.code for finding in findings]
