"""Reads and writes the arguments that a run has saved: TrainingArguments, SFTConfig or DPOConfig.

They say nothing about the model or LoRA, which come from the configs that Trainer saves beside them.
"""

from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.training.run import Run

from . import effects, trainer_arguments, trl
from .config_file import ConfigFile, as_mapping, count, dtype, number, shown, switch, word
from .reading import Reading
from .trainer_arguments import Edits

ADAPTER_UNMODELLED = {
    "adapter_config.use_dora": effects.DORA,
    "adapter_config.modules_to_save": effects.EXTRA_TRAINED,
    "adapter_config.target_parameters": effects.EXTRA_TRAINED,
    "adapter_config.layers_to_transform": effects.SOME_LAYERS,
    "adapter_config.layer_replication": effects.EXTRA_LAYERS,
    "adapter_config.rank_pattern": effects.OTHER_RANKS,
}


def read(reading: Reading) -> None:
    file, is_trl = reading.file, reading.tool == "TRL"
    if file.get("adapter_config"):
        _read_adapter(reading)
    elif file.get("config"):
        reading.settings["path"] = str(file.path.parent)
    else:
        reading.take_model("model_name_or_path")
        reading.note(f"{file.path.name} does not say whether the run used LoRA.", "If it did, give the LoRA rank.")
    if is_trl:
        trl.read_trainer(reading)
    else:
        _read_plain_trainer(reading)
    saved_in = hyperparameters.from_config(dict(as_mapping(file.get("config")))).dtype
    weights = reading.take(trl.dtype_key(file), dtype, saved_in or ("float32" if is_trl else "auto"))
    reading.set_precision(weights, trainer_arguments.read_autocast(reading))
    _read_processes(reading)


def _read_plain_trainer(reading: Reading) -> None:
    file = reading.file
    reading.settings |= {"trainer": "transformers", "attention": "auto"}
    if file.get(key := file.spelling("block_size", "model_max_length", "max_seq_length")):  # Scripts add these.
        reading.take_as("tokens", key, count, None)
    reading.take_as("checkpointing", trainer_arguments.checkpointing_key(file), switch, False)
    trainer_arguments.read_common(reading)
    reading.set_padding()


def _read_adapter(reading: Reading) -> None:
    reading.take_model("adapter_config.base_model_name_or_path")
    if reading.file.parse("adapter_config.peft_type", word) not in (None, "lora"):
        reading.leave_out("adapter_config.peft_type", effects.OTHER_ADAPTER)
    reading.take_as("lora_rank", "adapter_config.r", lambda rank: count(rank or 8), 8)
    reading.take_as("lora_dropout", "adapter_config.lora_dropout", number, 0.0)
    reading.take_lora_targets("adapter_config.target_modules", "all-linear")
    reading.leave_out_those_on(ADAPTER_UNMODELLED)
    message = f"{reading.file.path.name} does not say whether the base model was in 4 bits, and may not give its dtype."
    remedy = (
        "If the run used QLoRA, add --qlora. If it loaded the model in 16 bits and the plan has float32 weights, add "
        "--no-float32-weights."
    )
    reading.note(message, remedy)


def _read_processes(reading: Reading) -> None:
    """Read how the run was launched, from accelerate's state."""
    file, key = reading.file, "distributed_state.distributed_type"
    if (file.parse("distributed_state.num_processes", count) or 1) > 1:
        reading.take_as("gpus", "distributed_state.num_processes", count, 1)
    if shown(file.get(key)) == "FSDP" and not file.is_on("fsdp"):
        trainer_arguments.read_fsdp(reading, key, None)
    elif shown(file.get(key)) == "DEEPSPEED" and not file.is_on("deepspeed"):
        reading.leave_out(key, effects.DEEPSPEED)


def edits(run: Run, file: ConfigFile) -> Edits:
    key = file.spelling("block_size", "model_max_length", "max_seq_length", "max_length")
    return trainer_arguments.common_edits(run, file) | {("tokens",): {key: run.tokens} if key in file.values else {}}
