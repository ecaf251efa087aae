import json
from dataclasses import replace

import pytest
import torch
import yaml

from weighbridge.engine.api.requests import Fit
from weighbridge.engine.training.configs.changes import lines_to_change
from weighbridge.engine.training.configs.loading import load_config_file
from weighbridge.engine.training.configs.tools import interpret
from weighbridge.engine.training.run import Run

MODEL = {"model_type": "llama", "dtype": "bfloat16"}
CONFIGS = {
    "TRL": "model_name_or_path: llama\neval_strategy: steps\nattn_implementation: eager\n",
    "older TRL": "model_name_or_path: llama\nmax_seq_length: 999\nmodel_init_kwargs: {torch_dtype: float32}\n",
    "Axolotl": "base_model: llama\nmicro_batch_size: 4\nbatch_size: 8\nflash_attention: true\n"
    "val_set_size: 0.1\neval_steps: 9\n",
    "LLaMA-Factory": "model_name_or_path: llama\nfinetuning_type: full\nbf16: true\ndo_eval: true\nval_size: 9\n",
}
LORA = {"lora_rank": 16, "float32_weights": False}
CHANGES = [
    {"batch": 1, "accumulation": 8},
    {"tokens": 256, "eval_batch": 1, "optimizer": "adamw-8bit", "attention": "auto"},
    {"eval_batch": None, "checkpointing": False},
    {"checkpointing": True, "sharding": "fsdp", "expandable_segments": True},
    {"float32_weights": False},
    LORA | {"lora_targets": ("k_proj", "q_proj"), "lora_dropout": 0.1},
    LORA | {"four_bit": True},
    LORA | {"four_bit": True, "double_quant": False, "dtype": "float16"},
]


def run_in(path):
    return Run.of(Fit(**{"path": "llama"} | interpret(load_config_file(path), MODEL).settings), MODEL)


def lines_for(path, **changes):
    return lines_to_change(load_config_file(path), replace(run_in(path), **changes), MODEL)


@pytest.mark.parametrize("changes", CHANGES, ids=lambda changes: "+".join(changes))
@pytest.mark.parametrize("tool", CONFIGS)
def test_the_changed_file_reads_as_the_planned_run(tool, changes, write):
    path = write(CONFIGS[tool])
    planned, lines = replace(run_in(path), **changes), lines_for(path, **changes)
    changed = run_in(write(CONFIGS[tool] + lines))  # In YAML, the last of two equal keys wins.
    if "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True" in lines:
        assert tool == "LLaMA-Factory"
        changed = replace(changed, expandable_segments=True)
    if "fsdp_version: 2" in lines:  # The plan allowed for either version, and the lines choose the leaner one.
        planned = replace(planned, fsdp_version=2)
    assert replace(changed, padded=planned.padded) == planned


def test_trls_own_parser_reads_the_changes(write):
    trl = pytest.importorskip("trl")
    text = CONFIGS["TRL"].replace("steps", "epoch") + "use_cpu: true\n"
    lines = lines_for(write(text), **LORA, four_bit=True, batch=2, checkpointing=False, eval_batch=None)
    parser = trl.TrlParser((trl.SFTConfig, trl.ModelConfig))
    arguments, model = parser.parse_args_and_config(["--config", str(write(text + lines))])
    assert (arguments.per_device_train_batch_size, arguments.gradient_checkpointing) == (2, False)
    assert (arguments.eval_strategy, model.dtype, model.use_bnb_nested_quant) == ("no", "bfloat16", True)
    lora = trl.get_peft_config(model)
    assert (lora.r, lora.target_modules, lora.lora_dropout) == (16, "all-linear", 0)


def test_only_what_differs_is_listed_and_other_variables_are_not_repeated(write):
    path = write("model_name_or_path: llama\nenv: {HF_TOKEN: secret}")
    assert lines_for(path) == "# run.yaml needs no change."
    assert yaml.safe_load(lines_for(path, batch=2, expandable_segments=True)) == {
        "per_device_train_batch_size": 2,
        "env": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    }


def test_what_no_key_can_set_is_a_comment(write):
    lines = lines_for(write(CONFIGS["Axolotl"]), tiled=True, gpus=2, attention="efficient")
    comments = "\n".join(line for line in lines.splitlines() if line.startswith("#"))
    assert all(words in comments for words in ("patch(model)", "2 processes", "Attention: efficient"))


def test_changes_are_in_the_files_own_syntax(write):
    path = write(json.dumps({"base_model": "llama"}), "run.json")
    assert lines_for(path, checkpointing=True) == '"gradient_checkpointing": true,'


def test_changes_to_saved_arguments_are_in_python(tmp_path):
    trl = pytest.importorskip("trl")
    torch.save(trl.SFTConfig(tmp_path, use_cpu=True), path := tmp_path / "training_args.bin")
    lines = lines_for(path, tokens=64, optimizer="sgd", checkpointing=False, lora_rank=4)
    torch.save(eval(f"trl.SFTConfig('out', use_cpu=True,\n{lines}\n)"), path)
    changed = run_in(path)
    assert (changed.tokens, changed.optimizer, changed.checkpointing) == (64, "sgd", False)
    assert "# Rank: 4." in lines


def test_the_version_of_fsdp_that_was_planned_for_is_given_back(write):
    path = write(CONFIGS["TRL"] + "fsdp: full_shard\nnum_processes: 2")
    assert "FSDP version 2" in lines_for(path, fsdp_version=2) and "FSDP" not in lines_for(path)
