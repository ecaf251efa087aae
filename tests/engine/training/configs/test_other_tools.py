"""The expected values are from the sources of Axolotl and LLaMA-Factory, which are not installed."""

import json

import pytest

AXOLOTL, FACTORY = "base_model: llama\n", "model_name_or_path: llama\ntemplate: llama3\n"
QLORA = "adapter: qlora\nload_in_4bit: true\nlora_r: 32\nlora_target_linear: true\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (AXOLOTL, {"trainer": "transformers", "tokens": 512, "batch": 1, "checkpointing": False, "lora_rank": None}),
        (AXOLOTL, {"dtype": "bfloat16", "float32_weights": False, "autocast": True, "expandable_segments": True}),
        (AXOLOTL + "fp16: true", {"dtype": "float16"}),
        (AXOLOTL + "bf16: false", {"dtype": "float32"}),
        (AXOLOTL + QLORA, {"four_bit": True, "double_quant": True, "float32_weights": False, "lora_rank": 32}),
        (AXOLOTL + "micro_batch_size: 2\nbatch_size: 16", {"batch": 2, "accumulation": 8, "padded": True}),
        (AXOLOTL + "micro_batch_size: 2\nsample_packing: true\nflash_attention: true", {"padded": False}),
        (AXOLOTL + "micro_batch_size: 2\nval_set_size: 0.1\nevals_per_epoch: 4", {"eval_batch": 2}),
        (AXOLOTL + "val_set_size: 0\nevals_per_epoch: 4", {"eval_batch": None}),
        (AXOLOTL + "fsdp_config: {fsdp_activation_checkpointing: true}", {"sharding": "fsdp", "checkpointing": True}),
        (AXOLOTL + "adapter:\nlora_r:\ndeepspeed:\nfsdp:\nfsdp_config:", {"lora_rank": None, "sharding": None}),
        (FACTORY, {"trainer": "transformers", "tokens": 2048, "batch": 8, "checkpointing": True}),
        (FACTORY, {"lora_rank": 8, "lora_targets": (), "dtype": "bfloat16", "autocast": False}),
        (FACTORY + "finetuning_type: full\nbf16: true", {"float32_weights": True, "lora_rank": None}),
        (FACTORY + "finetuning_type: full\npure_bf16: true", {"float32_weights": False, "dtype": "bfloat16"}),
        (FACTORY + "finetuning_type: full", {"dtype": "float32"}),
        (FACTORY + "quantization_bit: 4\nbf16: true", {"four_bit": True, "float32_weights": False}),
        (FACTORY + "lora_target: q_proj,v_proj", {"lora_targets": ("q_proj", "v_proj")}),
        (FACTORY + "gradient_checkpointing: false", {"checkpointing": True}),
        (FACTORY + "stage: dpo\nflash_attn: disabled", {"trainer": "dpo", "attention": "eager"}),
        (FACTORY + "val_size: 0.1\neval_strategy: steps", {"eval_batch": 8}),
    ],
)
def test_a_config_is_read_with_its_tools_defaults(text, expected, read):
    config = read(text)
    assert config.tool == ("Axolotl" if text.startswith(AXOLOTL) else "LLaMA-Factory")
    assert {name: config.settings.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("text", "key", "direction"),
    [
        (AXOLOTL + QLORA, "lora_mlp_kernel", "less"),
        (AXOLOTL + QLORA + "peft_use_dora: true", "peft_use_dora", "more"),
        (AXOLOTL + "adapter: lora\nlora_target_modules: 'layers.[\\d]+.(q|v)_proj'", "lora_target_modules", "less"),
        (AXOLOTL + "plugins: [axolotl.integrations.liger.LigerPlugin]", "plugins: LigerPlugin", "less"),
        (AXOLOTL + "context_parallel_size: 2", "context_parallel_size", "less"),
        (AXOLOTL + "rl: grpo", "rl", "either"),
        (AXOLOTL + "attn_implementation: sdpa", "attn_implementation", "more"),
        (FACTORY + "stage: dpo", "stage", "more"),
        (FACTORY + "quantization_bit: 8", "quantization_bit", "less"),
        (FACTORY + "deepspeed: ds_z3_config.json", "deepspeed", "either"),
    ],
)
def test_a_setting_that_is_not_modelled_is_listed_with_its_direction(text, key, direction, read):
    config = read(text)
    assert {each.key: each.direction for each in config.unmodelled}[key] == direction
    assert key not in {each.key for each in config.taken}


def test_llama_factorys_dataset_is_found_through_its_index(read, write, tmp_path):
    (tmp_path / "data").mkdir()
    write(json.dumps({"mine": {"file_name": "mine.json"}}), "data/dataset_info.json")
    dataset = write("[]", "data/mine.json")
    assert read(FACTORY + "dataset: mine").settings["data"] == str(dataset)
    assert "data" not in read(FACTORY + "dataset: mine,another").settings


@pytest.mark.parametrize("text", [AXOLOTL + "rl: dpo", FACTORY + "stage: dpo\nper_device_train_batch_size: 1"])
def test_one_preference_pair_is_a_padded_batch(text, read):
    config = read(text)
    assert config.settings["padded"] and config.overridden({"batch": 1})["padded"]
    assert not config.overridden({"trainer": "sft"})["padded"]


@pytest.mark.parametrize(
    "line", ["group_by_length: true", "train_sampling_strategy: group_by_length", "pad_to_multiple_of: 512"]
)
def test_batching_that_changes_a_datasets_worst_batch_is_listed_only_with_a_dataset(line, read, write):
    text, key = f"{AXOLOTL}{QLORA}micro_batch_size: 2\n{line}\n", line.partition(":")[0]
    write("[]", "mine.json")
    configs = read(text), read(text + "datasets: [{path: mine.json}]")
    assert [key in {each.key for each in config.unmodelled} for config in configs] == [False, True]
