import shlex

import pytest
import torch
from peft import LoraConfig, PeftType
from peft import __version__ as peft_version

from support.adapters import HEALTHY, SavedAdapter, peft_logits
from support.jobs import check, failure_of, result_of
from support.models import VOCABULARY
from weighbridge.engine.api.requests import Repair
from weighbridge.engine.util.tables import load_table

RUNTIMES = ("peft", "vllm", "sglang", "tgi", "lorax", "llama.cpp")
LETTERS = {"loads": "y", "refused": "R", "changed": "I", "needs-flag": "f", "unconfirmed": "?"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "yyyyyy"),
        ({"use_dora": True}, "yRRIIR"),
        ({"use_rslora": True}, "yyIyyI"),
        ({"rank_pattern": {"q_proj": 2}}, "yy?IIy"),
        ({"alpha_pattern": {"q_proj": 2}}, "yyIIII"),
        ({"alpha_pattern": {"no_such_module": 2}}, "yyyyyy"),
        (HEALTHY["lora-bias"], "yR?IIR"),
        ({"modules_to_save": ["lm_head"]}, "yRIIIR"),
        ({"modules_to_save": ["input_layernorm"]}, "yRIIII"),
        ({"target_modules": ["embed_tokens"]}, "yfyIIy"),
        ({"target_modules": ["lm_head"]}, "yfyIyy"),
        (HEALTHY["tied-head"], "yfyIyR"),
        ({"r": 24}, "yfyyyy"),
        (HEALTHY["some-layers"], "yyyIIy"),
        ({"target_modules": r".*\.q_proj"}, "yyRyyy"),
        ({"init_lora_weights": "pissa"}, "yRIIII"),
    ],
)
def test_each_runtime_has_the_expected_outcome_for_each_feature(settings, expected, factory):
    adapter = factory.adapter(**settings)
    verdicts = check(adapter.path, base=str(adapter.base)).adapter.runtimes
    assert [each.runtime for each in verdicts] == list(RUNTIMES)
    assert "".join(LETTERS[each.outcome] for each in verdicts) == expected
    for runtime, letter in zip(RUNTIMES, expected, strict=True):
        findings = check(adapter.path, runtime=runtime).findings
        if settings != HEALTHY["tied-head"]:  # A tied head can be seen only with the base.
            assert any(each.severity == "error" for each in findings) == (letter in "RI")


def test_added_tokens_are_refused_or_ignored_by_every_server(factory):
    verdicts = check(factory.adapter(tokens=VOCABULARY + 1).path).adapter.runtimes
    assert "".join(LETTERS[each.outcome] for each in verdicts) == "yRRIIR"


def test_the_serve_command_has_the_needed_flag_and_quotes_every_name(factory, tmp_path):
    adapter = factory.adapter(r=24).copy(tmp_path / "my adapter; $(id)")
    adapter.configure(base_model_name_or_path="org/model `id`")
    (finding,) = check(adapter.path, runtime="vllm").findings
    words = ["vllm", "serve", "org/model `id`", "--enable-lora", "--lora-modules", f"adapter={adapter.path}"]
    assert (finding.severity, shlex.split(finding.remedy)) == ("note", [*words, "--max-lora-rank", "32"])


@pytest.mark.parametrize("runtime", ["sglang", "tgi"])
def test_the_portability_rewrite_keeps_the_logits(runtime, factory, tmp_path):
    adapter = factory.adapter(**HEALTHY["patterns"], target_modules=r".*(q_proj|1\.mlp\.up_proj)", use_rslora=True)
    if runtime == "tgi":
        assert "--base" in failure_of(Repair(str(adapter.path), None, runtime=runtime)).remedy
    result_of(Repair(str(adapter.path), str(out := tmp_path / "out"), str(adapter.base), runtime))
    torch.testing.assert_close(peft_logits(adapter.base, out), adapter.logits, atol=1e-5, rtol=0)
    assert {each.severity for each in check(out, base=str(adapter.base), runtime=runtime).findings} <= {"note"}
    plain = SavedAdapter(adapter.base, out, adapter.logits)
    assert [plain.config[key] for key in ("r", "lora_alpha", "use_rslora", "rank_pattern")] == [6, 6, False, {}]
    assert len(plain.tensors) == (8 if runtime == "tgi" else 6)


def test_the_table_of_peft_fields_and_methods_matches_the_installed_peft():
    known = load_table("peft")
    if known["version"] != peft_version:
        pytest.skip(f"the table is of PEFT {known['version']}")
    assert (set(known["lora_fields"]), set(known["methods"])) == (set(LoraConfig().to_dict()), set(PeftType))
