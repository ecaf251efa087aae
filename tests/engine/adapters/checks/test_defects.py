"""Each fault gets exactly its own finding, and each repair restores the undamaged adapter's logits in PEFT."""

import json

import pytest
import torch
from safetensors.torch import load_file

from support.adapters import CONFIG, HEALTHY, WEIGHTS, load_model, logits_of, peft_logits
from support.files import cut
from support.jobs import check, events_of, failure_of, result_of
from support.models import VOCABULARY
from weighbridge.engine.adapters.repair.fixes import FIXES
from weighbridge.engine.api.codes import Trait
from weighbridge.engine.api.requests import Repair
from weighbridge.engine.writing import shards

DAMAGED = "layers.1.self_attn.v_proj"


def reported(adapter, *, base=False, **options):
    report = check(adapter.path, base=str(adapter.base if base is True else base) if base else None, **options)
    return [(each.severity, each.code) for each in report.findings]


def repaired(adapter, *, base=False, path=None, **options):
    target = adapter.path.with_name(f"{adapter.path.name}-repaired-{base}")
    return result_of(Repair(str(path or adapter.path), str(target), str(adapter.base) if base else None, **options))


def assert_repairs(adapter, **options):
    before = {path: path.read_bytes() for path in adapter.path.iterdir()}
    result = repaired(adapter, **options)
    assert result.path and result.changes, result
    assert {path: path.read_bytes() for path in adapter.path.iterdir()} == before
    torch.testing.assert_close(peft_logits(adapter.base, result.path), adapter.logits, atol=1e-5, rtol=0)
    assert [each for each in check(result.path, base=str(adapter.base)).findings if each.severity != "note"] == []
    return result


def unbalance(adapter, factor):
    adapter.change(f"{DAMAGED}.lora_A", lambda tensor: tensor / factor)
    adapter.change(f"{DAMAGED}.lora_B", lambda tensor: tensor * factor)


def encode_config(adapter, encoding):
    (adapter.path / CONFIG).write_text(json.dumps(adapter.config), encoding)


def to_pickle(adapter, wrap=lambda tensors: tensors):
    torch.save(wrap(adapter.tensors), adapter.path / "adapter_model.bin")
    (adapter.path / WEIGHTS).unlink()


REPAIRABLE = {
    "compiled": ("error", "wrapper-prefix", lambda a: a.rename("base_model", "_orig_mod.base_model")),
    "ddp": ("error", "wrapper-prefix", lambda a: a.rename("model.layers", "module.model.layers")),
    "fsdp": ("error", "wrapper-prefix", lambda a: a.rename(".lora_", "._fsdp_wrapped_module.lora_")),
    "checkpointed": ("error", "wrapper-prefix", lambda a: a.rename(".mlp", "._checkpoint_wrapped_module.mlp")),
    "in-a-state-dict": ("error", "wrapper-prefix", lambda a: to_pickle(a, lambda tensors: {"state_dict": tensors})),
    "two-roots": ("error", "bad-root-prefix", lambda a: a.rename("", "base_model.model.")),
    "no-root": ("error", "bad-root-prefix", lambda a: a.rename("base_model.model.", "")),
    "named": ("error", "adapter-name-in-key", lambda a: a.rename(".weight", ".default.weight")),
    "rank": ("error", "rank-mismatch", lambda a: a.configure(r=16)),
    "rank-pattern": ("error", "rank-mismatch", lambda a: a.configure(rank_pattern={"v_proj": 2})),
    "untargeted": ("error", "untargeted-tensors", lambda a: a.configure(target_modules=["q_proj"])),
    "leaf-as-regex": ("error", "untargeted-tensors", lambda a: a.configure(target_modules="v_proj")),
    "layer-left-out": ("error", "untargeted-tensors", lambda a: a.configure(layers_to_transform=[1])),
    "excluded": ("error", "untargeted-tensors", lambda a: a.configure(exclude_modules=["v_proj"])),
    "unused-target": (
        "warning",
        "target-without-tensors",
        lambda a: a.configure(target_modules=[*a.config["target_modules"], "k_proj"]),
    ),
    "null-pattern": ("error", "bad-config", lambda a: a.configure(rank_pattern=None, bias=None)),
    "no-r": ("error", "config-field-missing", lambda a: a.configure("r")),
    "no-targets": ("error", "config-field-missing", lambda a: a.configure("target_modules")),
    "no-type": ("error", "config-missing", lambda a: a.configure("peft_type")),
    "bom": ("error", "config-encoding", lambda a: encode_config(a, "utf-8-sig")),
    "utf-16": ("error", "config-encoding", lambda a: encode_config(a, "utf-16")),
    "file-name": ("error", "wrong-file-name", lambda a: (a.path / WEIGHTS).rename(a.path / "lora.safetensors")),
    "underflow": ("warning", "fp16-underflow", lambda a: unbalance(a, 2**-17)),
}


@pytest.mark.parametrize("base", [False, True])
@pytest.mark.parametrize("name", REPAIRABLE)
def test_a_repairable_fault_gets_one_finding_and_repair_restores_the_logits(name, base, plain):
    severity, code, damage = REPAIRABLE[name]
    damage(plain)
    assert reported(plain, base=base) == [(severity, code)]
    assert_repairs(plain, base=base)


def set_one_value(value):
    def change(tensor):
        tensor[1, 2] = value
        return tensor

    return lambda adapter: adapter.change(f"{DAMAGED}.lora_B", change)


def replace_weights(content):
    return lambda adapter: (adapter.path / WEIGHTS).write_bytes(content)


UNREPAIRABLE = {
    "nan-values": set_one_value(torch.nan),
    "inf-values": set_one_value(-torch.inf),
    "no-tensors": lambda a: a.save({}),
    "zero-size-tensors": lambda a: a.change("mlp", lambda _: torch.zeros(0)),
    "flattened-shards": lambda a: a.change("lora_", lambda tensor: tensor.flatten().chunk(2)[0]),
    "untrained": lambda a: a.change("lora_B", torch.zeros_like),
    "unpaired-factor": lambda a: a.drop(f"{DAMAGED}.lora_A"),
    "rank-mismatch": lambda a: a.change(f"{DAMAGED}.lora_B", lambda tensor: tensor[:, :2]),
    "dora-flag-mismatch": lambda a: a.configure(use_dora=True),
    "saved-module-missing": lambda a: a.configure(modules_to_save=["lm_head"]),
    "config-missing": lambda a: (a.path / CONFIG).unlink(),
    "config-field-missing": lambda a: a.configure("lora_alpha"),
    "config-field-unknown": lambda a: a.configure(peft_type="LROA"),
    "bad-config": lambda a: a.configure(target_modules="(q_proj"),
    "bad-json": lambda a: (a.path / CONFIG).write_text('{"r": 4,}'),
    "file-truncated": lambda a: cut(a.path / WEIGHTS, 10),
    "lfs-pointer": replace_weights(b"version https://git-lfs.github.com/spec/v1\nsize 10\n"),
    "html-page": replace_weights(b"<!DOCTYPE html><html></html>"),
}


@pytest.mark.parametrize("base", [False, True])
@pytest.mark.parametrize("code", UNREPAIRABLE)
def test_an_unrepairable_fault_gets_one_error_and_repair_writes_nothing(code, base, plain, tmp_path):
    UNREPAIRABLE[code](plain)
    assert [each for each in reported(plain, base=base) if each[0] != "note"] == [("error", code)]
    if code != "bad-config":
        ending = events_of(Repair(str(plain.path), str(tmp_path / "out"), str(plain.base) if base else None))[-1]
        assert (ending.result.findings[0] if hasattr(ending, "result") else ending.finding).code == code
        assert list(tmp_path.iterdir()) == [plain.path]


@pytest.mark.parametrize("code", ["config-missing", "config-field-missing", "bad-json"])
@pytest.mark.parametrize("name", ["plain", "dora", "saved", "embedding", "conv1d", "lora-bias"])
def test_a_lost_alpha_must_be_given_by_the_user(code, name, factory):
    adapter = factory.adapter(**HEALTHY[name])
    UNREPAIRABLE[code](adapter)
    assert "--alpha" in repaired(adapter).findings[0].remedy
    assert_repairs(adapter, alpha=8, base=name == "conv1d")


def test_zeroing_nan_needs_its_own_flag_and_changes_no_other_value(plain):
    expected = {name: tensor.clone() for name, tensor in plain.tensors.items()}
    expected[f"base_model.model.model.{DAMAGED}.lora_B.weight"][1, 2] = 0
    set_one_value(torch.nan)(plain)
    result = repaired(plain, zero_non_finite=True)
    assert [change.lossy for change in result.changes] == [True]
    torch.testing.assert_close(load_file(f"{result.path}/{WEIGHTS}"), expected, atol=0, rtol=0)


def test_a_preview_lists_every_change_and_writes_nothing(plain, tmp_path):
    plain.rename("", "_orig_mod.")
    plain.configure(r=2, target_modules=["q_proj"], note="kept")
    encode_config(plain, "utf-16")
    assert {code for _, code in reported(plain)} == {
        "config-encoding",
        "wrapper-prefix",
        "rank-mismatch",
        "untargeted-tensors",
        "config-field-unknown",
    }
    preview = result_of(Repair(str(plain.path), None))
    assert [each.code for each in preview.changes] == [
        "config-encoding",
        "wrapper-prefix",
        "rank-mismatch",
        "untargeted-tensors",
    ]
    assert (preview.path, list(tmp_path.iterdir())) == (None, [plain.path])
    result = repaired(plain)
    assert result.changes == preview.changes
    assert json.loads((tmp_path / result.path / CONFIG).read_text())["note"] == "kept"


@pytest.mark.parametrize("name", ["dora", "saved", "embedding", "tokens", "experts", "patterns"])
def test_a_raw_state_dict_is_repaired_whatever_it_holds(name, factory):
    adapter = factory.adapter(**HEALTHY[name])

    def as_in_the_model(key):
        if ".lora_" in key and key.endswith(".weight"):
            return key.replace(".weight", ".default.weight")
        if "lora_" in key or "delta" in key:
            return f"{key}.default{'.weight' * ('magnitude' in key)}"
        return key.replace(".weight", ".modules_to_save.default.weight") if name == "saved" else key

    adapter.save({f"module.{as_in_the_model(key)}": tensor for key, tensor in adapter.tensors.items()})
    assert sorted(reported(adapter, base=True)) == [("error", "adapter-name-in-key"), ("error", "wrapper-prefix")]
    assert_repairs(adapter)


def test_two_adapters_in_one_file_are_not_renamed_over_each_other(plain):
    plain.save(
        {
            name.replace(".weight", f".{adapter_name}.weight"): t
            for name, t in plain.tensors.items()
            for adapter_name in "xy"
        }
    )
    result = repaired(plain)
    assert (result.path, result.findings[0].code) == (None, "adapter-name-in-key")


def test_whole_flattened_factors_are_reshaped_with_the_base(plain):
    plain.change("lora_", torch.flatten)
    assert repaired(plain).path is None
    assert_repairs(plain, base=True)


@pytest.mark.parametrize(
    ("name", "flag", "code"),
    [("dora", "use_dora", "dora-flag-mismatch"), ("lora-bias", "lora_bias", "bias-flag-mismatch")],
)
def test_a_flag_that_the_tensors_contradict_is_reported_and_repaired(name, flag, code, factory):
    adapter = factory.adapter(**HEALTHY[name])
    adapter.configure(**{flag: False})
    assert reported(adapter) == [("error", code)]
    assert_repairs(adapter)


def test_rebuilding_a_lost_rank_pattern_keeps_each_modules_scale(factory):
    adapter = factory.adapter(**HEALTHY["patterns"])
    adapter.configure(rank_pattern={})
    assert_repairs(adapter)


def test_a_module_lost_from_one_layer_is_seen_without_a_base(plain):
    plain.drop(DAMAGED)
    for base in (None, str(plain.base)):
        (finding,) = check(plain.path, base=base).findings
        assert (finding.code, DAMAGED in finding.message) == ("target-without-tensors", True)


def test_a_target_that_the_base_lacks_is_an_error_only_if_no_module_matches(plain, factory):
    assert reported(plain, base=factory.base("gpt2"))[0] == ("error", "target-not-in-base")
    plain.configure(target_modules=[*plain.config["target_modules"], "c_attn"])
    assert reported(plain, base=True) == [("note", "target-not-in-base")]
    assert_repairs(plain, base=True)


@pytest.mark.parametrize(
    ("changes", "code", "numbers"),
    [
        (
            {"intermediate_size": 40},
            "base-shape-mismatch",
            "48 features to 32, but the base model's layer maps 40 to 32",
        ),
        ({"num_hidden_layers": 1}, "base-layer-count", "layer 1, but the base model has only 1 layer"),
        ({"num_hidden_layers": 3}, "base-layer-count", "2 layers, but its config selects all 3 layers"),
        ({"rms_norm_eps": 1e-3}, "base-name-differs", "Shapes cannot prove"),
    ],
)
def test_a_wrong_base_is_reported_with_what_differs(changes, code, numbers, plain, factory):
    findings = check(plain.path, base=str(factory.base("mistral", **changes))).findings
    assert [each.code for each in findings] == list(dict.fromkeys([code, "base-name-differs"]))
    assert numbers in findings[0].message


def test_a_text_adapter_on_a_vision_model_gets_the_language_model_prefix(factory):
    adapter = factory.adapter("llava", target_modules=r".*language_model.*\.(q|v)_proj", rank_pattern={"q_proj": 2})
    adapter.rename("model.language_model.", "model.")
    adapter.configure(target_modules=["q_proj", "v_proj"])
    assert reported(adapter, base=True) == [("error", "nesting-mismatch")]
    assert_repairs(adapter, base=True)


def test_older_paths_that_peft_remaps_get_a_note(factory):
    adapter = factory.adapter("llava", target_modules=r".*language_model.*\.q_proj")
    adapter.rename("model.language_model.", "language_model.model.")
    torch.testing.assert_close(peft_logits(adapter.base, adapter.path), adapter.logits)
    assert reported(adapter, base=True) == [("note", "nesting-mismatch")]


def test_a_grown_vocabulary_gets_a_base_to_match_on_request(factory):
    adapter = factory.adapter(tokens=VOCABULARY + 3, modules_to_save=["embed_tokens", "lm_head"])
    assert reported(adapter, base=True) == [("error", "vocab-grown"), ("note", "spare-copies")]
    assert repaired(adapter, base=True).path is None
    out = adapter.path.parent / repaired(adapter, base=True, resize_base=True).path
    torch.testing.assert_close(peft_logits(out / "base", out), adapter.logits)


@pytest.mark.parametrize(
    "settings", [{"init_lora_weights": "pissa"}, {"init_lora_weights": "olora", "use_rslora": True}]
)
def test_an_adapter_that_altered_its_base_becomes_a_plain_one(settings, factory, tmp_path):
    adapter = factory.adapter(before=tmp_path / "initial", **settings)
    assert reported(adapter, base=True) == [("warning", "needs-altered-base")]
    assert ("error", "needs-altered-base") in reported(adapter, runtime="sglang")
    assert_repairs(adapter, initial=str(tmp_path / "initial"))


def test_an_overflow_is_an_error_for_float16_and_is_rebalanced(plain):
    unbalance(plain, 2**20)
    assert not plain.tensors[f"base_model.model.model.{DAMAGED}.lora_B.weight"].half().isfinite().all()
    assert reported(plain)[0] == ("warning", "fp16-overflow")
    assert reported(plain, dtype="float16")[0] == ("error", "fp16-overflow")
    assert_repairs(plain)


def test_an_update_that_overflows_only_when_merged_does_not_stop_a_repair(factory):
    adapter = factory.adapter(base=factory.base("mistral", torch.float16))
    adapter.change("1.mlp.up_proj", lambda tensor: tensor * 4000)
    expected = adapter.tensors
    adapter.rename("", "_orig_mod.")
    result = repaired(adapter, base=True)
    assert ("warning", "merge-overflow") in [(each.severity, each.code) for each in result.findings]
    torch.testing.assert_close(load_file(f"{result.path}/{WEIGHTS}"), expected, atol=0, rtol=0)


def test_every_code_that_has_a_fix_is_registered_as_repairable():
    assert [code for codes in FIXES for code in codes if Trait.FIXED_BY_REPAIR not in code.traits] == []


def test_an_update_larger_than_its_weight_gets_a_warning_given_the_base(plain):
    plain.configure(lora_alpha=800)
    assert (reported(plain), reported(plain, base=True)) == ([], [("warning", "delta-huge")])


def test_two_weight_files_that_differ_need_the_user_to_pick(plain):
    torch.save(plain.tensors, plain.path / "adapter_model.bin")
    assert reported(plain) == []
    plain.change(DAMAGED, lambda tensor: tensor * 2)
    assert reported(plain) == [("warning", "conflicting-weight-files")]
    assert repaired(plain).path is None
    assert_repairs(plain, path=plain.path / "adapter_model.bin")


def test_a_pickle_with_shared_and_strided_tensors_converts_to_the_same_bytes(factory):
    adapter = factory.adapter(**HEALTHY["tied-kept"])
    seen = {}
    to_pickle(
        adapter,
        lambda tensors: {n: seen.setdefault(t.numpy().tobytes(), t.T.contiguous().T) for n, t in tensors.items()},
    )
    assert [change.code for change in assert_repairs(adapter).changes] == ["pickle"]


def test_nan_in_a_pickle_is_not_reported_as_a_failed_verification(plain):
    set_one_value(torch.nan)(plain)
    to_pickle(plain)
    (finding,) = repaired(plain).findings
    assert (finding.code, "match" in finding.message) == ("nan-values", False)


def test_a_corrupted_write_fails_verification_and_leaves_nothing(plain, tmp_path, monkeypatch):
    def write_badly(path, *arguments, write=shards._write):
        checksums = yield from write(path, *arguments)
        path.write_bytes(path.read_bytes()[:-1] + b"\x01")
        return checksums

    to_pickle(plain)
    monkeypatch.setattr(shards, "_write", write_badly)
    assert failure_of(Repair(str(plain.path), str(tmp_path / "out"))).code == "verify-failed"
    assert list(tmp_path.iterdir()) == [plain.path]


@pytest.mark.parametrize(
    "settings",
    [
        {"use_dora": True},
        {"modules_to_save": ["lm_head"]},
        {"trainable_token_indices": [3]},
    ],
)
def test_zero_factors_are_no_error_where_something_else_was_trained(settings, factory):
    adapter = factory.adapter(**settings)
    adapter.change("lora_B", torch.zeros_like)
    assert not torch.allclose(peft_logits(adapter.base, adapter.path), logits_of(load_model(adapter.base)))
    assert {severity for severity, _ in reported(adapter, base=True)} <= {"note"}


def test_an_untrained_embedding_lora_is_an_error_and_one_zero_module_is_a_note(factory, plain):
    assert reported(factory.adapter(target_modules=["embed_tokens"], trained=False)) == [("error", "untrained")]
    plain.change(f"{DAMAGED}.lora_B", torch.zeros_like)
    assert reported(plain) == [("note", "modules-untrained")]


def test_replicated_layers_are_matched_to_the_base_layers_that_they_copy(factory):
    adapter = factory.adapter(layer_replication=[(0, 2), (1, 2)], task_type="CAUSAL_LM")
    assert (
        check(adapter.path, base=str(adapter.base)).adapter.verdict
        == "21 of 21 modules apply to this base, at scale 2.0."
    )


@pytest.mark.parametrize("method", ["IA3Config", "LoHaConfig", "PromptTuningConfig"])
def test_other_methods_get_the_value_checks_and_a_note(method, factory):
    import peft

    fields = {"num_virtual_tokens": 2} if "Prompt" in method else {"target_modules": ["k_proj", "down_proj"]}
    adapter = factory.adapter(config=getattr(peft, method)(task_type="CAUSAL_LM", **fields))
    assert reported(adapter, base=True) == [("note", "method-unchecked")]
    adapter.change("", lambda tensor: tensor * torch.nan)
    assert reported(adapter)[0] == ("error", "nan-values")


def test_a_regex_with_catastrophic_backtracking_is_refused(plain):
    plain.configure(target_modules=r"(.|\w|[a-z])*\1[!?]")
    assert failure_of(Repair(str(plain.path), None)).code == "bad-json"


@pytest.mark.parametrize(
    "fields",
    [
        {"task_type": "causal_lm"},
        {"bias": "None"},
        {"lora_dropout": "0.05"},
        {"use_rslora": "false"},
        {"lora_alpha": 0},
    ],
)
def test_a_config_field_with_an_invalid_value_is_an_error(fields, plain):
    plain.configure(**fields)
    assert reported(plain) == [("error", "bad-config")]


def test_a_target_that_is_a_container_of_layers_is_reported_and_repaired(plain):
    plain.configure(target_modules=[*plain.config["target_modules"], "mlp"])
    assert reported(plain, base=True) == [("error", "target-not-in-base")]
    assert_repairs(plain, base=True)


def test_the_base_shows_whether_an_entry_of_modules_to_save_lacks_its_tensors(factory):
    adapter = factory.adapter(modules_to_save=["input_layernorm", "wte"])
    assert (reported(adapter), reported(adapter, base=True)) == ([("warning", "saved-module-missing")], [])
    adapter.drop("layers.1.input_layernorm")
    assert reported(adapter, base=True) == [("error", "saved-module-missing")]


@pytest.mark.parametrize("settings", [{"use_dora": True}, {"modules_to_save": ["lm_head"]}])
def test_the_base_shows_that_dora_vectors_and_saved_modules_are_untrained_too(settings, factory):
    adapter = factory.adapter(trained=False, **settings)
    assert (reported(adapter), reported(adapter, base=True)) == (
        [("note", "modules-untrained")],
        [("error", "untrained")],
    )


def test_an_initial_adapter_that_training_did_not_start_from_is_refused(factory):
    adapter, other = (factory.adapter(init_lora_weights=each) for each in ("pissa", "olora"))
    for wrong in (adapter, other, factory.adapter(trained=False)):
        assert (
            "is not this adapter's state before training"
            in failure_of(Repair(str(adapter.path), None, initial=str(wrong.path))).message
        )


def test_repairing_the_rank_of_experts_needs_the_base(factory):
    adapter = factory.adapter(**HEALTHY["one-expert-parameter"])
    adapter.configure(r=2)
    assert "--base" in repaired(adapter).findings[0].remedy
    assert_repairs(adapter, base=True)
