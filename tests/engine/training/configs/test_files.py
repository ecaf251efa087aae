import json

import pytest

from support.jobs import failure_of
from weighbridge.engine.api.paths import is_training_config
from weighbridge.engine.api.requests import ReadTrainingConfig

CLEAN = """\
model_name_or_path: llama
max_length: 2048
use_peft: true
lora_dropout: 0.05
lora_target_modules: [q_proj, k_proj]
"""
ALIASES = "a0: &a0 {key: a value that is long enough to count}\n" + "".join(
    f"a{level + 1}: &a{level + 1} {{<<: [{', '.join([f'*a{level}'] * 9)}]}}\n" for level in range(12)
)


@pytest.mark.parametrize(
    "content",
    [
        f"# Café\n---\n{CLEAN}".replace("\n", "  # A comment.\r\n").encode("cp1252"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
        CLEAN.replace("0.05", "5e-2").replace("true", '"True"').replace("2048", "'2048'"),
        CLEAN.replace("[q_proj, k_proj]", "q_proj, k_proj"),
        CLEAN.replace("max_length: 2048", "shared: &shared {max_length: 2048}\n<<: *shared"),
        CLEAN + "optim: null\nbf16: ~\nlora_r:\ndeepspeed: None\nfsdp: ''\n",
    ],
    ids=["comments, CRLF", "BOM", "UTF-16", "no-break spaces", "strings", "commas", "anchor", "null"],
)
def test_a_file_as_people_write_it_reads_like_a_clean_one(content, read):
    config = read(content)
    assert config == read(CLEAN)
    assert (config.settings["tokens"], config.settings["lora_targets"]) == (2048, ("q_proj", "k_proj"))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN + "\tbf16: true", "on line 6"),
        (CLEAN + "optim: [adamw\nbf16: true", "from line 6"),
        (CLEAN + "date: 2025-13-45", "month"),
        (CLEAN + "run: !!python/object/apply:print [hello]", "on line 6"),
        (CLEAN + "lora_r: sixteen", "line 6, lora_r: 'sixteen' is not a whole number"),
        (CLEAN + "lora_r: true", "line 6, lora_r"),
        (CLEAN + "bf16: maybe", "line 6, bf16: 'maybe' is neither true nor false"),
        (CLEAN + "bf16: true\nfp16: true", "line 7, fp16"),
        (CLEAN.replace("0.05", "5"), "line 4, lora_dropout"),
        (CLEAN.replace("llama", "[a, b]"), "line 1, model_name_or_path"),
        ("", "no `key: value` lines"),
        ("name: CI\njobs: {}", "not a config of TRL"),
        ("distributed_type: FSDP\nnum_processes: 8", "accelerate"),
        ("model: llama\nmicro_batch_size: 1", "not read"),
        (ALIASES, "aliases"),
        ("a: &a\n  " + "k" * 999 + ": [*a, " + "v" * 999 + "]\n", "aliases"),
        ("a: " + "[" * 600, "not valid YAML"),
        ("#" * (2 << 20), "too large"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(content, words, write):
    finding = failure_of(ReadTrainingConfig(str(write(content))))
    assert (finding.code, finding.file) == ("bad-request", "run.yaml")
    assert words in finding.message and "run.yaml" in finding.message and finding.remedy


def test_json_is_read_as_a_config_unless_it_is_a_models(read):
    assert read(json.dumps({"base_model": "llama", "model_type": "LlamaForCausalLM"}), "run.json").tool == "Axolotl"
    assert read(json.dumps({"model_type": "qwen", "hidden_size": 8, "max_length": 20}), "qwen.json").is_model


def test_a_config_is_told_by_its_name():
    configs = ("sft.yaml", "C:\\runs\\SFT.YML", " 'my run.json' ", "out/checkpoint-5/training_args.bin", "config.yaml")
    models = ("config.json", "C:\\m\\config.json", "m/model.safetensors.index.json", "pytorch_model.bin", "org/model")
    assert all(map(is_training_config, configs)) and not any(map(is_training_config, models))
