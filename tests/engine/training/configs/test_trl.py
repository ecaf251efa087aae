import json
from dataclasses import fields

import peft
import pytest
from transformers.training_args import OptimizerNames

from support.models import tiny_lm
from weighbridge.engine.api.optimizers import OPTIMIZERS
from weighbridge.engine.training.configs import saved_run, trainer_arguments
from weighbridge.engine.training.configs import trl as our_trl


@pytest.mark.parametrize(("config_class", "own_key"), [("SFTConfig", "packing: false"), ("DPOConfig", "beta: 0.1")])
def test_the_defaults_are_those_of_trls_own_classes(config_class, own_key, read, tmp_path):
    trl = pytest.importorskip("trl")
    config = read(f"use_peft: true\nload_in_4bit: true\neval_strategy: epoch\n{own_key}")
    theirs = vars(getattr(trl, config_class)(tmp_path, use_cpu=True)) | vars(trl.ModelConfig())
    defaults = {each.key: each.value for each in config.taken if each.is_default}
    for key in ("attn_implementation", "lora_target_modules"):  # TRL leaves these to transformers and to PEFT.
        assert defaults.pop(key) and theirs[key] is None
    assert defaults == {key: str(getattr(theirs[key], "value", theirs[key])).lower() for key in defaults}
    assert len(defaults) >= 11
    assert config.settings["trainer"] == config_class[:3].lower()
    assert config.settings.items() >= {"dtype": "bfloat16", "float32_weights": True, "autocast": True}.items()


def test_every_key_of_our_tables_is_a_field_of_trl_or_peft():
    trl = pytest.importorskip("trl")
    sft, dpo, model = ({each.name for each in fields(kind)} for kind in (trl.SFTConfig, trl.DPOConfig, trl.ModelConfig))
    assert set(our_trl.SFT_KEYS) <= sft - dpo and set(our_trl.DPO_KEYS) <= dpo - sft
    assert not set(our_trl.OTHER_TRAINER_KEYS) & (sft | dpo)
    assert {key.split(".")[0] for key in (*trainer_arguments.UNMODELLED, *our_trl.TRAINER_UNMODELLED)} <= sft | dpo
    assert {*our_trl.MODEL_UNMODELLED, *our_trl.LORA_UNMODELLED} <= model
    assert {key.split(".")[1] for key in saved_run.ADAPTER_UNMODELLED} <= vars(peft.LoraConfig()).keys()


def test_every_optimizer_of_trainer_is_planned_or_listed(read):
    for name in OptimizerNames:
        config = read(f"output_dir: out\noptim: {name.value}")
        is_planned = name.value in OPTIMIZERS[config.settings["optimizer"]].trainer_names
        assert is_planned != any(each.key == "optim" for each in config.unmodelled)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_without_targets_lora_adapts_what_peft_would(family, read, write):
    model = tiny_lm(family)
    config_json = write(json.dumps({"model_type": family}), "config.json")
    config = read("model_name_or_path: llama\nuse_peft: true", model=str(config_json.parent))
    adapted = peft.get_peft_model(model, peft.LoraConfig()).peft_config["default"].target_modules
    assert set(config.settings["lora_targets"]) == adapted


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("eval_strategy: no\nper_device_eval_batch_size: 4", {"eval_batch": None}),
        ("evaluation_strategy: steps", {"eval_batch": 8}),
        ("max_length: null", {"tokens": None}),
        ("max_seq_length: 4096\ntorch_dtype: bfloat16", {"tokens": 4096, "float32_weights": False}),
        ("fp16: true", {"dtype": "float16", "float32_weights": True}),
        ("bf16: false", {"dtype": "float32", "autocast": False}),
        ("dtype: auto\nbf16: false", {"dtype": "bfloat16", "autocast": False}),
        ("dtype: float32\nmodel_init_kwargs: {dtype: bfloat16}", {"float32_weights": False}),
        ("per_device_train_batch_size: 1", {"padded": False}),
        ("per_device_train_batch_size: 1\npacking: true", {"padded": True}),
        ("packing: true\nattn_implementation: kernels-community/flash-attn2", {"padded": False, "attention": "flash"}),
        ("env:\n  PYTORCH_CUDA_ALLOC_CONF: expandable_segments:True", {"expandable_segments": True}),
        ("fsdp: full_shard auto_wrap\nnproc_per_node: 4", {"sharding": "fsdp", "gpus": 4}),
        ("accelerate_config: fsdp2", {"sharding": "fsdp", "fsdp_version": 2}),
        ("output_dir: runs/Qwen-DPO", {"trainer": "dpo"}),
        ("output_dir: runs/endpoint", {"trainer": "sft"}),
    ],
)
def test_a_key_sets_its_setting(lines, expected, read):
    settings = read(f"model_name_or_path: llama\n{lines}").settings
    assert {name: settings.get(name) for name in expected} == expected


def test_only_a_setting_that_may_need_more_brings_a_warning(read):
    lora = "use_peft: true\nlora_target_modules: all-linear\n"
    lighter = read(f"{lora}use_liger_kernel: true\nuse_dora: 'false'")
    assert [(each.key, each.direction) for each in lighter.unmodelled] == [("use_liger_kernel", "less")]
    assert not lighter.findings
    (finding,) = read(f"{lora}use_liger_kernel: true\nlora_modules_to_save: [lm_head]").findings
    assert (finding.severity, finding.code) == ("warning", "not-modelled")
    assert "lora_modules_to_save" in finding.message and "liger" not in finding.message


def test_a_dataset_is_taken_only_if_it_is_a_file_that_exists(read, write, tmp_path, monkeypatch):
    lines = "datasets:\n  - path: json\n    data_files: chats.jsonl\n"
    assert "data" not in read(lines).settings
    beside = write("{}", "chats.jsonl")
    assert read(lines).settings["data"] == str(beside)
    assert "data" not in read(f"{lines}packing: true").settings
    monkeypatch.chdir(tmp_path / "llama")
    in_the_current_folder = write("{}", "llama/chats.jsonl")
    assert read(lines).settings["data"] == str(in_the_current_folder)
