import os

import peft
import pytest
import torch
import transformers

from support.jobs import failure_of, result_of
from weighbridge.engine.api.requests import ReadTrainingConfig


def save(folder, value):
    torch.save(value, folder / "training_args.bin")
    return ReadTrainingConfig(str(folder / "training_args.bin"))


@pytest.mark.parametrize(
    ("name", "own", "tool", "trainer", "tokens"),
    [
        ("TrainingArguments", {"gradient_checkpointing": True}, "Trainer", "transformers", None),
        ("SFTConfig", {"max_length": 300}, "TRL", "sft", 300),
        ("DPOConfig", {}, "TRL", "dpo", 1024),
    ],
)
def test_saved_arguments_are_read_with_the_model_beside_them(name, own, tool, trainer, tokens, tmp_path):
    kind = getattr(pytest.importorskip("trl") if tool == "TRL" else transformers, name)
    transformers.LlamaConfig(dtype="float32").save_pretrained(tmp_path)
    shared = {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 5, "eval_strategy": "epoch"}
    config = result_of(
        save(tmp_path, kind(tmp_path, optim="paged_adamw_32bit", bf16=True, use_cpu=True, **shared, **own))
    )
    expected = {"path": str(tmp_path), "batch": 3, "accumulation": 5, "eval_batch": 8, "optimizer": "paged-adamw-32bit"}
    expected |= {"dtype": "bfloat16", "float32_weights": True, "checkpointing": True, "trainer": trainer}
    assert config.settings.items() >= expected.items()
    assert (config.tool, config.settings.get("tokens"), config.unmodelled, config.findings) == (tool, tokens, (), ())


def test_an_adapter_beside_the_arguments_gives_the_base_model_and_lora(tmp_path):
    trl = pytest.importorskip("trl")
    lora = {"r": 4, "target_modules": ["o_proj"], "lora_dropout": 0.1, "modules_to_save": ["lm_head"]}
    peft.LoraConfig(base_model_name_or_path="org/base", **lora).save_pretrained(tmp_path)
    arguments = trl.SFTConfig(tmp_path, use_cpu=True, model_init_kwargs={"dtype": torch.bfloat16})
    config = result_of(save(tmp_path, arguments))
    expected = {"path": "org/base", "lora_rank": 4, "lora_targets": ("o_proj",), "lora_dropout": 0.1}
    assert config.settings.items() >= (expected | {"float32_weights": False}).items()
    assert "eval_batch" not in config.settings
    assert [each.key for each in config.unmodelled] == ["adapter_config.modules_to_save"]


def test_nothing_in_the_pickle_is_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True)
    arguments.extra = MakesAFolder()
    assert result_of(save(tmp_path, arguments)).settings["batch"] == 8
    assert not (tmp_path / "made").exists()


def test_a_file_that_holds_no_arguments_is_refused(tmp_path):
    request = save(tmp_path, {"weight": torch.ones(2)})
    assert "training_args.bin is damaged, or is not" in failure_of(request).message
    save(tmp_path, transformers.TrainingArguments(tmp_path, use_cpu=True))
    os.truncate(request.path, 2000)
    assert "training_args.bin is damaged, or is not" in failure_of(request).message
