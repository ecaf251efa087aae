"""Each defect gets its finding and no other, and each repair gives the undamaged adapter's logits in PEFT."""

import json

import pytest
import torch
from safetensors.torch import load_file

from support.adapters import CONFIG, HEALTHY, WEIGHTS, load_model, logits_of, peft_logits
from support.files import cut
from support.jobs import check, events_of, failure_of, result_of
from support.models import VOCABULARY
from weighbridge.engine.api.requests import Repair
from weighbridge.engine.writing import shards

VICTIM = "layers.1.self_attn.v_proj"


def found(made, *, base=False, **options):
    report = check(made.path, base=str(made.base if base is True else base) if base else None, **options)
    return [(each.severity, each.code) for each in report.findings]


def repaired(made, *, base=False, path=None, **options):
    target = made.path.with_name(f"{made.path.name}-repaired-{base}")
    return result_of(Repair(str(path or made.path), str(target), str(made.base) if base else None, **options))


def assert_repairs(made, **options):
    before = {path: path.read_bytes() for path in made.path.iterdir()}
    result = repaired(made, **options)
    assert result.path and result.changes, result
    assert {path: path.read_bytes() for path in made.path.iterdir()} == before
    torch.testing.assert_close(peft_logits(made.base, result.path), made.logits, atol=1e-5, rtol=0)
    assert [each for each in check(result.path, base=str(made.base)).findings if each.severity != "note"] == []
    return result


def unbalance(made, factor):
    made.change(f"{VICTIM}.lora_A", lambda tensor: tensor / factor)
    made.change(f"{VICTIM}.lora_B", lambda tensor: tensor * factor)


def recode(made, encoding):
    (made.path / CONFIG).write_text(json.dumps(made.config), encoding)


def to_pickle(made, wrap=lambda tensors: tensors):
    torch.save(wrap(made.tensors), made.path / "adapter_model.bin")
    (made.path / WEIGHTS).unlink()


REPAIRABLE = {
    "compiled": ("error", "wrapper-prefix", lambda m: m.rename("base_model", "_orig_mod.base_model")),
    "ddp": ("error", "wrapper-prefix", lambda m: m.rename("model.layers", "module.model.layers")),
    "fsdp": ("error", "wrapper-prefix", lambda m: m.rename(".lora_", "._fsdp_wrapped_module.lora_")),
    "checkpointed": ("error", "wrapper-prefix", lambda m: m.rename(".mlp", "._checkpoint_wrapped_module.mlp")),
    "in-a-state-dict": ("error", "wrapper-prefix", lambda m: to_pickle(m, lambda tensors: {"state_dict": tensors})),
    "two-roots": ("error", "bad-root-prefix", lambda m: m.rename("", "base_model.model.")),
    "no-root": ("error", "bad-root-prefix", lambda m: m.rename("base_model.model.", "")),
    "named": ("error", "adapter-name-in-key", lambda m: m.rename(".weight", ".default.weight")),
    "rank": ("error", "rank-mismatch", lambda m: m.configure(r=16)),
    "rank-pattern": ("error", "rank-mismatch", lambda m: m.configure(rank_pattern={"v_proj": 2})),
    "untargeted": ("error", "untargeted-tensors", lambda m: m.configure(target_modules=["q_proj"])),
    "leaf-as-regex": ("error", "untargeted-tensors", lambda m: m.configure(target_modules="v_proj")),
    "layer-left-out": ("error", "untargeted-tensors", lambda m: m.configure(layers_to_transform=[1])),
    "excluded": ("error", "untargeted-tensors", lambda m: m.configure(exclude_modules=["v_proj"])),
    "idle": (
        "warning",
        "target-without-tensors",
        lambda m: m.configure(target_modules=[*m.config["target_modules"], "k_proj"]),
    ),
    "null-pattern": ("error", "bad-config", lambda m: m.configure(rank_pattern=None, bias=None)),
    "no-r": ("error", "config-field-missing", lambda m: m.configure("r")),
    "no-targets": ("error", "config-field-missing", lambda m: m.configure("target_modules")),
    "no-type": ("error", "config-missing", lambda m: m.configure("peft_type")),
    "bom": ("error", "config-encoding", lambda m: recode(m, "utf-8-sig")),
    "utf-16": ("error", "config-encoding", lambda m: recode(m, "utf-16")),
    "file-name": ("error", "wrong-file-name", lambda m: (m.path / WEIGHTS).rename(m.path / "lora.safetensors")),
    "underflow": ("warning", "fp16-underflow", lambda m: unbalance(m, 2**-17)),
}


@pytest.mark.parametrize("base", [False, True])
@pytest.mark.parametrize("name", REPAIRABLE)
def test_repairable(name, base, plain):
    severity, code, damage = REPAIRABLE[name]
    damage(plain)
    assert found(plain, base=base) == [(severity, code)]
    assert_repairs(plain, base=base)


def poison(value):
    def change(tensor):
        tensor[1, 2] = value
        return tensor

    return lambda made: made.change(f"{VICTIM}.lora_B", change)


def replace_weights(content):
    return lambda made: (made.path / WEIGHTS).write_bytes(content)


BEYOND_REPAIR = {
    "nan-values": poison(torch.nan),
    "inf-values": poison(-torch.inf),
    "no-tensors": lambda m: m.save({}),
    "zero-size-tensors": lambda m: m.change("mlp", lambda _: torch.zeros(0)),
    "flattened-shards": lambda m: m.change("lora_", lambda tensor: tensor.flatten().chunk(2)[0]),
    "untrained": lambda m: m.change("lora_B", torch.zeros_like),
    "unpaired-factor": lambda m: m.drop(f"{VICTIM}.lora_A"),
    "rank-mismatch": lambda m: m.change(f"{VICTIM}.lora_B", lambda tensor: tensor[:, :2]),
    "dora-flag-mismatch": lambda m: m.configure(use_dora=True),
    "saved-module-missing": lambda m: m.configure(modules_to_save=["lm_head"]),
    "config-missing": lambda m: (m.path / CONFIG).unlink(),
    "config-field-missing": lambda m: m.configure("lora_alpha"),
    "config-field-unknown": lambda m: m.configure(peft_type="LROA"),
    "bad-config": lambda m: m.configure(target_modules="(q_proj"),
    "bad-json": lambda m: (m.path / CONFIG).write_text('{"r": 4,}'),
    "file-truncated": lambda m: cut(m.path / WEIGHTS, 10),
    "lfs-pointer": replace_weights(b"version https://git-lfs.github.com/spec/v1\nsize 10\n"),
    "html-page": replace_weights(b"<!DOCTYPE html><html></html>"),
}


@pytest.mark.parametrize("base", [False, True])
@pytest.mark.parametrize("code", BEYOND_REPAIR)
def test_beyond_repair_from_the_files_alone(code, base, plain, tmp_path):
    BEYOND_REPAIR[code](plain)
    assert [each for each in found(plain, base=base) if each[0] != "note"] == [("error", code)]
    if code != "bad-config":
        ending = events_of(Repair(str(plain.path), str(tmp_path / "out"), str(plain.base) if base else None))[-1]
        assert (ending.result.findings[0] if hasattr(ending, "result") else ending.finding).code == code
        assert list(tmp_path.iterdir()) == [plain.path]


@pytest.mark.parametrize("code", ["config-missing", "config-field-missing", "bad-json"])
@pytest.mark.parametrize("name", ["plain", "dora", "saved", "embedding", "conv1d", "lora-bias"])
def test_a_lost_alpha_comes_from_the_user(code, name, workshop):
    made = workshop.adapter(**HEALTHY[name])
    BEYOND_REPAIR[code](made)
    assert "--alpha" in repaired(made).findings[0].remedy
    assert_repairs(made, alpha=8, base=name == "conv1d")


def test_zeroing_takes_its_own_flag_and_touches_nothing_else(plain):
    expected = {name: tensor.clone() for name, tensor in plain.tensors.items()}
    expected[f"base_model.model.model.{VICTIM}.lora_B.weight"][1, 2] = 0
    poison(torch.nan)(plain)
    result = repaired(plain, zero_non_finite=True)
    assert [change.lossy for change in result.changes] == [True]
    torch.testing.assert_close(load_file(f"{result.path}/{WEIGHTS}"), expected, atol=0, rtol=0)


def test_a_preview_lists_every_change_and_writes_nothing(plain, tmp_path):
    plain.rename("", "_orig_mod.")
    plain.configure(r=2, target_modules=["q_proj"], note="kept")
    recode(plain, "utf-16")
    assert {code for _, code in found(plain)} == {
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
def test_a_raw_state_dict_is_repaired_whatever_it_holds(name, workshop):
    made = workshop.adapter(**HEALTHY[name])

    def as_in_the_model(key):
        if ".lora_" in key and key.endswith(".weight"):
            return key.replace(".weight", ".default.weight")
        if "lora_" in key or "delta" in key:
            return f"{key}.default{'.weight' * ('magnitude' in key)}"
        return key.replace(".weight", ".modules_to_save.default.weight") if name == "saved" else key

    made.save({f"module.{as_in_the_model(key)}": tensor for key, tensor in made.tensors.items()})
    assert sorted(found(made, base=True)) == [("error", "adapter-name-in-key"), ("error", "wrapper-prefix")]
    assert_repairs(made)


def test_two_adapters_in_one_file_are_not_renamed_over_each_other(plain):
    plain.save({name.replace(".weight", f".{own}.weight"): t for name, t in plain.tensors.items() for own in "xy"})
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
def test_a_flag_that_the_tensors_contradict(name, flag, code, workshop):
    made = workshop.adapter(**HEALTHY[name])
    made.configure(**{flag: False})
    assert found(made) == [("error", code)]
    assert_repairs(made)


def test_lost_patterns_keep_each_modules_scale(workshop):
    made = workshop.adapter(**HEALTHY["patterns"])
    made.configure(rank_pattern={})
    assert_repairs(made)


def test_a_module_lost_from_one_layer_is_seen_without_a_base(plain):
    plain.drop(VICTIM)
    for base in (None, str(plain.base)):
        (finding,) = check(plain.path, base=base).findings
        assert (finding.code, VICTIM in finding.message) == ("target-without-tensors", True)


def test_a_target_that_the_base_lacks(plain, workshop):
    assert found(plain, base=workshop.base("gpt2"))[0] == ("error", "target-not-in-base")
    plain.configure(target_modules=[*plain.config["target_modules"], "c_attn"])
    assert found(plain, base=True) == [("note", "target-not-in-base")]
    assert_repairs(plain, base=True)


@pytest.mark.parametrize(
    ("changes", "code", "numbers"),
    [
        ({"intermediate_size": 40}, "base-shape-mismatch", "48 to 32, and the base's maps 40 to 32"),
        ({"num_hidden_layers": 1}, "base-layer-count", "layer 1, but the base has 1 layer"),
        ({"num_hidden_layers": 3}, "base-layer-count", "2 layers, but the config selects the base's 3"),
        ({"rms_norm_eps": 1e-3}, "base-name-differs", "Shapes cannot prove"),
    ],
)
def test_the_wrong_base(changes, code, numbers, plain, workshop):
    findings = check(plain.path, base=str(workshop.base("mistral", **changes))).findings
    assert [each.code for each in findings] == list(dict.fromkeys([code, "base-name-differs"]))
    assert numbers in findings[0].message


def test_a_text_adapter_on_a_vision_model_is_nested_anew(workshop):
    made = workshop.adapter("llava", target_modules=r".*language_model.*\.(q|v)_proj", rank_pattern={"q_proj": 2})
    made.rename("model.language_model.", "model.")
    made.configure(target_modules=["q_proj", "v_proj"])
    assert found(made, base=True) == [("error", "nesting-mismatch")]
    assert_repairs(made, base=True)


def test_older_paths_that_peft_remaps_get_a_note(workshop):
    made = workshop.adapter("llava", target_modules=r".*language_model.*\.q_proj")
    made.rename("model.language_model.", "language_model.model.")
    torch.testing.assert_close(peft_logits(made.base, made.path), made.logits)
    assert found(made, base=True) == [("note", "nesting-mismatch")]


def test_a_grown_vocabulary_gets_a_base_to_match_on_request(workshop):
    made = workshop.adapter(tokens=VOCABULARY + 3, modules_to_save=["embed_tokens", "lm_head"])
    assert found(made, base=True) == [("error", "vocab-grown"), ("note", "spare-copies")]
    assert repaired(made, base=True).path is None
    out = made.path.parent / repaired(made, base=True, resize_base=True).path
    torch.testing.assert_close(peft_logits(out / "base", out), made.logits)


@pytest.mark.parametrize(
    "settings", [{"init_lora_weights": "pissa"}, {"init_lora_weights": "olora", "use_rslora": True}]
)
def test_an_adapter_that_altered_its_base_becomes_a_plain_one(settings, workshop, tmp_path):
    made = workshop.adapter(before=tmp_path / "initial", **settings)
    assert found(made, base=True) == [("warning", "needs-altered-base")]
    assert ("error", "needs-altered-base") in found(made, runtime="sglang")
    assert_repairs(made, initial=str(tmp_path / "initial"))


def test_an_overflow_is_an_error_for_float16_and_is_rebalanced(plain):
    unbalance(plain, 2**20)
    assert not plain.tensors[f"base_model.model.model.{VICTIM}.lora_B.weight"].half().isfinite().all()
    assert found(plain)[0] == ("warning", "fp16-overflow")
    assert found(plain, dtype="float16")[0] == ("error", "fp16-overflow")
    assert_repairs(plain)


def test_an_update_larger_than_its_weight(plain):
    plain.configure(lora_alpha=800)
    assert (found(plain), found(plain, base=True)) == ([], [("warning", "delta-huge")])


def test_two_weight_files_that_differ_need_the_user_to_pick(plain):
    torch.save(plain.tensors, plain.path / "adapter_model.bin")
    assert found(plain) == []
    plain.change(VICTIM, lambda tensor: tensor * 2)
    assert found(plain) == [("warning", "conflicting-weight-files")]
    assert repaired(plain).path is None
    assert_repairs(plain, path=plain.path / "adapter_model.bin")


def test_a_pickle_with_shared_and_strided_tensors_converts_to_the_same_bytes(workshop):
    made = workshop.adapter(**HEALTHY["tied-kept"])
    seen = {}
    to_pickle(
        made, lambda tensors: {n: seen.setdefault(t.numpy().tobytes(), t.T.contiguous().T) for n, t in tensors.items()}
    )
    assert [change.code for change in assert_repairs(made).changes] == ["pickle"]


def test_nan_in_a_pickle_is_never_called_a_mismatch(plain):
    poison(torch.nan)(plain)
    to_pickle(plain)
    (finding,) = repaired(plain).findings
    assert (finding.code, "match" in finding.message) == ("nan-values", False)


def test_a_real_mismatch_is_its_own_error_and_leaves_nothing(plain, tmp_path, monkeypatch):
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
def test_zero_factors_are_no_error_where_something_else_was_trained(settings, workshop):
    made = workshop.adapter(**settings)
    made.change("lora_B", torch.zeros_like)
    assert not torch.allclose(peft_logits(made.base, made.path), logits_of(load_model(made.base)))
    assert {severity for severity, _ in found(made, base=True)} <= {"note"}


def test_an_embeddings_zero_factor_is_a_and_some_zero_modules_are_a_note(workshop, plain):
    assert found(workshop.adapter(target_modules=["embed_tokens"], trained=False)) == [("error", "untrained")]
    plain.change(f"{VICTIM}.lora_B", torch.zeros_like)
    assert found(plain) == [("note", "modules-untrained")]


def test_repeated_layers_are_not_beyond_the_base(workshop):
    made = workshop.adapter(layer_replication=[(0, 2), (1, 2)], task_type="CAUSAL_LM")
    assert check(made.path, base=str(made.base)).adapter.verdict == "21 of 21 modules apply to this base, at scale 2.0."


@pytest.mark.parametrize("method", ["IA3Config", "LoHaConfig", "PromptTuningConfig"])
def test_other_methods_get_the_value_checks_and_a_note(method, workshop):
    import peft

    own = {"num_virtual_tokens": 2} if "Prompt" in method else {"target_modules": ["k_proj", "down_proj"]}
    made = workshop.adapter(config=getattr(peft, method)(task_type="CAUSAL_LM", **own))
    assert found(made, base=True) == [("note", "method-unchecked")]
    made.change("", lambda tensor: tensor * torch.nan)
    assert found(made)[0] == ("error", "nan-values")


def test_a_regex_that_never_ends_is_refused(plain):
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
def test_a_field_of_the_wrong_form(fields, plain):
    plain.configure(**fields)
    assert found(plain) == [("error", "bad-config")]


def test_a_target_that_is_a_container(plain):
    plain.configure(target_modules=[*plain.config["target_modules"], "mlp"])
    assert found(plain, base=True) == [("error", "target-not-in-base")]
    assert_repairs(plain, base=True)


def test_with_a_base_every_saved_tensor_is_counted_and_an_idle_entry_is_no_fault(workshop):
    made = workshop.adapter(modules_to_save=["input_layernorm", "wte"])
    assert (found(made), found(made, base=True)) == ([("warning", "saved-module-missing")], [])
    made.drop("layers.1.input_layernorm")
    assert found(made, base=True) == [("error", "saved-module-missing")]


@pytest.mark.parametrize("settings", [{"use_dora": True}, {"modules_to_save": ["lm_head"]}])
def test_the_base_shows_that_nothing_else_was_trained_either(settings, workshop):
    made = workshop.adapter(trained=False, **settings)
    assert (found(made), found(made, base=True)) == ([("note", "modules-untrained")], [("error", "untrained")])


def test_only_the_true_start_is_subtracted(workshop):
    made, other = (workshop.adapter(init_lora_weights=each) for each in ("pissa", "olora"))
    for wrong in (made, other, workshop.adapter(trained=False)):
        assert "not where" in failure_of(Repair(str(made.path), None, initial=str(wrong.path))).message


def test_the_rank_of_experts_takes_a_base(workshop):
    made = workshop.adapter(**HEALTHY["one-expert-parameter"])
    made.configure(r=2)
    assert "--base" in repaired(made).findings[0].remedy
    assert_repairs(made, base=True)
